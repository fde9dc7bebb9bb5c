name: ixbuild

# A pull request is measured beside its base, on one runner. A push to the default branch only learns which files each
# benchmark reads, so that pull requests can skip the benchmarks that they do not affect.
on:
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled]
  push:
    branches: ["**"]

permissions:
  contents: read

concurrency:
  group: ixbuild-${{ github.ref }}
  cancel-in-progress: ${{ github.event.action == 'synchronize' }}

env:
  WORKSPACE_FOLDER: .
  # Where ixbuild itself is built from. To upgrade it, change the commit.
  IXBUILD_GIT: ${{ vars.IXBUILD_GIT }}
  IXBUILD_REV: ${{ vars.IXBUILD_REV }}

jobs:
  # A required check passes if a job of its name is skipped. So this job runs for every label, and has another name for a push.
  benchmarks:
    name: ${{ github.event_name == 'push' && 'learn' || 'benchmarks' }}
    if: github.event_name == 'pull_request' || github.ref_name == github.event.repository.default_branch
    runs-on: ubuntu-latest
    timeout-minutes: 180
    steps:
      - uses: actions/cache/restore@v5
        id: program
        with:
          key: ixbuild-cargo-${{ runner.arch }}-${{ env.IXBUILD_REV }}
          path: ${{ runner.temp }}/ixbuild
      - name: Build ixbuild
        if: steps.program.outputs.cache-hit != 'true'
        working-directory: ${{ runner.temp }}
        run: |
          cargo install --locked --no-default-features --root "$RUNNER_TEMP/ixbuild" \
            --git "${IXBUILD_GIT:?set it in this workflow}" --rev "${IXBUILD_REV:?set it in this workflow}" ixbuild
      - uses: actions/cache/save@v5
        if: steps.program.outputs.cache-hit != 'true'
        with:
          key: ixbuild-cargo-${{ runner.arch }}-${{ env.IXBUILD_REV }}
          path: ${{ runner.temp }}/ixbuild
      - name: Find the processor
        id: machine
        # A result holds only for one model of processor, and GitHub has several.
        run: |
          echo "$RUNNER_TEMP/ixbuild/bin" >>"$GITHUB_PATH"
          echo "cpu=$(lscpu | grep -m 1 'Model name' | cksum | cut -d ' ' -f 1)" >>"$GITHUB_OUTPUT"
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
          lfs: true
          persist-credentials: false
          submodules: true

      # Install what your benchmarks need here, such as a version of Go, or Python's packages.

      - uses: actions/cache/restore@v5
        with:
          key: ixbuild-results-${{ steps.machine.outputs.cpu }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: ixbuild-results-${{ steps.machine.outputs.cpu }}-
          path: .git/ixbuild
      - name: Drop outdated results
        # One from before an update of the runner's image would be taken for the base, though another runner measured it.
        env:
          DEFAULT_BRANCH: ${{ github.event.repository.default_branch }}
        run: |
          git remote set-head origin "$DEFAULT_BRANCH"
          ixbuild -C "$WORKSPACE_FOLDER" cache gc --older-than 0 --unjudged
      - name: Learn what the benchmarks read
        if: github.event_name == 'push'
        run: exec ixbuild -C "$WORKSPACE_FOLDER" run
      - name: Measure both sides
        if: github.event_name == 'pull_request'
        run: exec ixbuild -C "$WORKSPACE_FOLDER" compare --base "origin/$GITHUB_BASE_REF" --measure
      - name: Give the verdict
        if: github.event_name == 'pull_request'
        run: |
          set -o pipefail
          ixbuild -C "$WORKSPACE_FOLDER" compare --base "origin/$GITHUB_BASE_REF" --check --format markdown | tee -a "$GITHUB_STEP_SUMMARY"
      - name: Check the changelog
        if: ${{ !cancelled() && github.event_name == 'pull_request' && hashFiles(format('{0}/perf-changelog.yaml', env.WORKSPACE_FOLDER)) }}
        run: ixbuild -C "$WORKSPACE_FOLDER" check --base "origin/$GITHUB_BASE_REF" --format github
      - uses: actions/cache/save@v5
        if: ${{ !cancelled() && steps.machine.outcome == 'success' }}
        with:
          key: ixbuild-results-${{ steps.machine.outputs.cpu }}-${{ github.run_id }}-${{ github.run_attempt }}
          path: .git/ixbuild

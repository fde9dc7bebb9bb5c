name: ixbuild main

on:
  push:
    branches: ["**"]
  workflow_dispatch:
    inputs:
      keys: { type: string, required: true, description: "Keys or globs to run or retry, and then export" }
      options: { type: string, default: "", description: "Such as --spot-check, or --catch-up --max-gpu-hours 500" }

permissions:
  contents: read

# A group keeps only one waiting run, so manual runs have their own.
concurrency: ixbuild-main-${{ github.ref }}-${{ inputs.keys }}

env:
  WORKSPACE_FOLDER: .
  AWS_REGION: ${{ vars.IXBUILD_AWS_REGION }}
  IXBUILD_AWS_ENDPOINT_URL: ${{ vars.IXBUILD_AWS_ENDPOINT_URL }}
  IXBUILD_REMOTE: ${{ vars.IXBUILD_REMOTE }}
  IXBUILD_SCOPE: trusted

jobs:
  binary:
    if: github.ref_name == github.event.repository.default_branch
    uses: ./.github/workflows/ixbuild-binary.yml
    secrets: inherit
    with:
      for-fleet: true

  plan:
    needs: binary
    runs-on: ${{ vars.IXBUILD_RUNNER || 'ubuntu-latest' }}
    environment:
      name: ixbuild-trusted
      deployment: false
    timeout-minutes: 60
    permissions:
      actions: read
      contents: read
      pull-requests: read
    outputs:
      shards: ${{ steps.plan.outputs.shards }}
      selection: ${{ steps.plan.outputs.selection }}
      options: ${{ steps.plan.outputs.options }}
      timeout: ${{ steps.plan.outputs.timeout }}
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
          lfs: true
          persist-credentials: false
      - uses: ./.github/ixbuild
        with:
          revision: ${{ needs.binary.outputs.revision }}
      # What analysis found for earlier commits. Each finding is checked against the files before it is used.
      - uses: actions/cache@v5
        with:
          key: ixbuild-analyses-${{ github.sha }}
          restore-keys: ixbuild-analyses-
          path: ${{ env.WORKSPACE_FOLDER }}/.ixcache/analyses
      - name: Promote and plan
        id: plan
        env:
          GH_TOKEN: ${{ github.token }}
          BEFORE: ${{ github.event.before }}
          KEYS: ${{ inputs.keys }}
          OPTIONS: ${{ inputs.options }}
          IXBUILD_AWS_ACCESS_KEY_ID: ${{ secrets.IXBUILD_AWS_ACCESS_KEY_ID }}
          IXBUILD_AWS_SECRET_ACCESS_KEY: ${{ secrets.IXBUILD_AWS_SECRET_ACCESS_KEY }}
        # A push starts at the last one that went through, and so takes in those that failed or were cancelled.
        # A job that has failed twice is held, so that a later push does go through.
        run: |
          read -ra selection <<<"$KEYS"
          read -ra options <<<"$OPTIONS"
          if ((${#selection[@]} == 0)); then
            runs=$(gh run list --workflow ixbuild-main.yml --branch "$GITHUB_REF_NAME" --event push --status completed --limit 100 \
              --json headSha,conclusion --jq '(.[] | select(.conclusion == "success").headSha), (.[-1:][].headSha + "^")')
            for since in $runs "$BEFORE" HEAD; do
              if git merge-base --is-ancestor "$since" HEAD 2>/dev/null; then break; fi
            done
            bash .github/ixbuild/promote.sh "$since"
            selection=(--since "$since") options=(--max-failures 2)
          fi
          timeout=$(grep -Eo -- '--timeout[ =][^ ]+' <<<"${options[*]}" || true)
          printf '%s\n' "selection=${selection[*]}" "options=${options[*]}" "timeout=$timeout" >>"$GITHUB_OUTPUT"
          ixbuild -C "$WORKSPACE_FOLDER" plan "${selection[@]}" "${options[@]}" --format github --no-canary
      - name: Require a shared store
        if: steps.plan.outputs.jobs != '0'
        run: bash .github/ixbuild/require-store.sh

  shards:
    name: shard ${{ matrix.shard.number }}
    needs: [binary, plan]
    if: needs.plan.outputs.shards != '[]'
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(needs.plan.outputs.shards) }}
    uses: ./.github/workflows/ixbuild-jobs.yml
    secrets: inherit
    with:
      revision: ${{ needs.binary.outputs.revision }}
      scope: trusted
      environment: ixbuild-trusted
      arguments: ${{ needs.plan.outputs.timeout }}
      shard: shard${{ matrix.shard.number }}
      jobs: ${{ toJSON(matrix.shard.jobs) }}

  # A `local` job's fingerprint holds its machine, so it is planned and exported where it runs.
  finish:
    needs: [binary, plan, shards]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ${{ vars.IXBUILD_RUNNER || 'ubuntu-latest' }}
    environment:
      name: ixbuild-trusted
      deployment: false
    timeout-minutes: 360
    permissions:
      actions: write
      contents: read
    steps:
      - uses: actions/checkout@v7
        with:
          submodules: true
          fetch-depth: 0
          lfs: true
          persist-credentials: false
      - uses: ./.github/ixbuild
        with:
          revision: ${{ needs.binary.outputs.revision }}
      # Install what `local` jobs need here, and add their secrets to the next step.
      - name: Run local jobs
        env: &selection
          SELECTION: ${{ needs.plan.outputs.selection }}
          OPTIONS: ${{ needs.plan.outputs.options }}
          IXBUILD_AWS_ACCESS_KEY_ID: ${{ secrets.IXBUILD_AWS_ACCESS_KEY_ID }}
          IXBUILD_AWS_SECRET_ACCESS_KEY: ${{ secrets.IXBUILD_AWS_SECRET_ACCESS_KEY }}
        run: |
          read -ra arguments <<<"$SELECTION $OPTIONS"
          exec ixbuild -C "$WORKSPACE_FOLDER" run --local-only --follow "${arguments[@]}"
      - name: Show what is behind
        if: ${{ !cancelled() && github.event_name == 'workflow_dispatch' }}
        env: *selection
        run: |
          read -ra selection <<<"$SELECTION"
          ixbuild -C "$WORKSPACE_FOLDER" plan "${selection[@]}" --behind --format markdown >>"$GITHUB_STEP_SUMMARY"
      - name: Export
        id: export
        if: ${{ !cancelled() }}
        env: *selection
        # A job that is held, blocked or cannot be processed keeps only its own curve from the export.
        run: |
          read -ra selection <<<"$SELECTION"
          # A manual or repeated run may end after a later push, and must not publish over its curves.
          if [[ $GITHUB_EVENT_NAME != push || $GITHUB_RUN_ATTEMPT != 1 ]]; then selection+=(--head "origin/$GITHUB_REF_NAME"); fi
          ixbuild -C "$WORKSPACE_FOLDER" run --step process "${selection[@]}" || (($? == 1))
          status=0
          ixbuild -C "$WORKSPACE_FOLDER" export "${selection[@]}" --out "$RUNNER_TEMP/export" || status=$?
          if ((status != 1)); then exit "$status"; fi
          echo "::warning::Some curves lack results and are left out. This step's log names their jobs."
      - name: Upload whole curves
        id: upload
        if: ${{ !cancelled() && steps.export.outcome == 'success' }}
        uses: actions/upload-artifact@v7
        with:
          name: results
          path: ${{ runner.temp }}/export
          include-hidden-files: true
          overwrite: true
      - name: Publish
        if: ${{ !cancelled() && steps.upload.outputs.artifact-id && hashFiles('.github/ixbuild/dashboard.sh') }}
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          batches=$(bash .github/ixbuild/dashboard.sh "$RUNNER_TEMP/export")
          for batch in $batches; do
            gh workflow run ixbuild-publish.yml -f "run=$GITHUB_RUN_ID" -f "batch=$batch"
          done
      - name: Keep results that could not be shared
        if: failure() || cancelled()
        uses: actions/upload-artifact@v7
        with:
          name: ixcache-local-${{ github.run_attempt }}
          path: ${{ env.WORKSPACE_FOLDER }}/.ixcache/v1
          include-hidden-files: true
          if-no-files-found: ignore

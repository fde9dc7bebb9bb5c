name: ixbuild sweep

# Labels: `sweep-enabled` is trimmed, `full-sweep-enabled` is whole, and `full-sweep-fail-fast` stops at a failure.
on:
  pull_request:
    types: [labeled, synchronize, reopened, ready_for_review]

permissions:
  contents: read

# A push waits for the sweep before it, whose results it then reuses.
concurrency: ixbuild-sweep-${{ github.event.pull_request.number }}

env:
  WORKSPACE_FOLDER: .
  IXBUILD_GIT: ${{ vars.IXBUILD_GIT }}
  IXBUILD_REV: ${{ vars.IXBUILD_REV }}
  AWS_REGION: ${{ vars.IXBUILD_AWS_REGION }}
  IXBUILD_REMOTE: ${{ vars.IXBUILD_REMOTE }}
  IXBUILD_SCOPE: pr-${{ github.event.pull_request.number }}
  BASE: origin/${{ github.base_ref }}

jobs:
  plan:
    if: >-
      github.event.pull_request.head.repo.full_name == github.repository && !github.event.pull_request.draft
      && (contains(github.event.pull_request.labels.*.name, 'sweep-enabled')
      || contains(github.event.pull_request.labels.*.name, 'full-sweep-enabled')
      || contains(github.event.pull_request.labels.*.name, 'full-sweep-fail-fast'))
    runs-on: ubuntu-latest
    environment: ixbuild-pull-request
    timeout-minutes: 30
    outputs:
      canary: ${{ steps.plan.outputs.canary }}
      shards: ${{ steps.plan.outputs.shards }}
      local: ${{ steps.plan.outputs.local }}
      blocked: ${{ steps.plan.outputs.blocked }}
      arguments: ${{ steps.plan.outputs.arguments }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          lfs: true
          persist-credentials: false
      - name: Install ixbuild
        run: bash .github/ixbuild/install.sh
      - name: Plan
        id: plan
        env:
          TRIM: ${{ contains(github.event.pull_request.labels.*.name, 'sweep-enabled') }}
          IXBUILD_AWS_ACCESS_KEY_ID: ${{ secrets.IXBUILD_AWS_ACCESS_KEY_ID }}
          IXBUILD_AWS_SECRET_ACCESS_KEY: ${{ secrets.IXBUILD_AWS_SECRET_ACCESS_KEY }}
        run: |
          arguments=(--base "$(git rev-parse "$BASE")")
          if [[ $TRIM == true ]]; then arguments+=(--trim-conc); fi
          echo "arguments=${arguments[*]}" >>"$GITHUB_OUTPUT"
          ixbuild -C "$WORKSPACE_FOLDER" plan "${arguments[@]}" --format github

  canary:
    needs: plan
    if: needs.plan.outputs.canary != '[]'
    uses: ./.github/workflows/ixbuild-jobs.yml
    secrets: inherit
    with:
      scope: pr-${{ github.event.pull_request.number }}
      environment: ixbuild-pull-request
      arguments: ${{ needs.plan.outputs.arguments }}
      fail-fast: ${{ contains(github.event.pull_request.labels.*.name, 'full-sweep-fail-fast') }}
      shard: canary
      jobs: ${{ needs.plan.outputs.canary }}

  shards:
    name: shard ${{ matrix.shard.number }}
    needs: [plan, canary]
    if: needs.plan.outputs.shards != '[]'
    strategy:
      fail-fast: ${{ contains(github.event.pull_request.labels.*.name, 'full-sweep-fail-fast') }}
      matrix:
        shard: ${{ fromJSON(needs.plan.outputs.shards) }}
    uses: ./.github/workflows/ixbuild-jobs.yml
    secrets: inherit
    with:
      scope: pr-${{ github.event.pull_request.number }}
      environment: ixbuild-pull-request
      arguments: ${{ needs.plan.outputs.arguments }}
      fail-fast: ${{ contains(github.event.pull_request.labels.*.name, 'full-sweep-fail-fast') }}
      shard: shard${{ matrix.shard.number }}
      jobs: ${{ toJSON(matrix.shard.jobs) }}

  # A `local` job's fingerprint holds its machine, so it is planned where it runs.
  finish:
    needs: [plan, canary, shards]
    if: ${{ !cancelled() && needs.plan.result != 'skipped' }}
    runs-on: ubuntu-latest
    environment: ixbuild-pull-request
    timeout-minutes: 360
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          lfs: true
          persist-credentials: false
      - name: Install ixbuild
        run: bash .github/ixbuild/install.sh
      - name: Run local jobs
        env:
          ARGUMENTS: ${{ needs.plan.outputs.arguments }}
          IXBUILD_AWS_ACCESS_KEY_ID: ${{ secrets.IXBUILD_AWS_ACCESS_KEY_ID }}
          IXBUILD_AWS_SECRET_ACCESS_KEY: ${{ secrets.IXBUILD_AWS_SECRET_ACCESS_KEY }}
        run: |
          read -ra arguments <<<"${ARGUMENTS:?the plan left no outputs}"
          ixbuild -C "$WORKSPACE_FOLDER" run --local-only "${arguments[@]}"
      - name: Keep results that could not be shared
        if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: ixcache-local-${{ github.run_attempt }}
          path: ${{ env.WORKSPACE_FOLDER }}/.ixcache/v1
          include-hidden-files: true
          if-no-files-found: ignore
      - name: Require every job
        if: ${{ !cancelled() }}
        env:
          BLOCKED: ${{ needs.plan.outputs.blocked }}
          FAILED: ${{ contains(needs.*.result, 'failure') || contains(needs.*.result, 'cancelled') }}
        run: '[[ $BLOCKED == 0 && $FAILED == false ]]'

name: ixbuild main

on:
  push:
    branches: [main]

permissions:
  contents: read

concurrency: ixbuild-main

env:
  WORKSPACE_FOLDER: .
  IXBUILD_GIT: ${{ vars.IXBUILD_GIT }}
  IXBUILD_REV: ${{ vars.IXBUILD_REV }}
  AWS_REGION: ${{ vars.IXBUILD_AWS_REGION }}
  IXBUILD_REMOTE: ${{ vars.IXBUILD_REMOTE }}
  IXBUILD_SCOPE: trusted

jobs:
  plan:
    runs-on: ubuntu-latest
    environment: ixbuild-trusted
    timeout-minutes: 60
    permissions:
      actions: read
      contents: read
      pull-requests: read
    outputs:
      canary: ${{ steps.plan.outputs.canary }}
      shards: ${{ steps.plan.outputs.shards }}
      local: ${{ steps.plan.outputs.local }}
      blocked: ${{ steps.plan.outputs.blocked }}
      since: ${{ steps.plan.outputs.since }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          lfs: true
          persist-credentials: false
      - name: Install ixbuild
        run: bash .github/ixbuild/install.sh
      - name: Promote and plan
        id: plan
        env:
          GH_TOKEN: ${{ github.token }}
          BEFORE: ${{ github.event.before }}
          IXBUILD_AWS_ACCESS_KEY_ID: ${{ secrets.IXBUILD_AWS_ACCESS_KEY_ID }}
          IXBUILD_AWS_SECRET_ACCESS_KEY: ${{ secrets.IXBUILD_AWS_SECRET_ACCESS_KEY }}
        # It starts at the last push that went through, and so takes in those that failed or were cancelled.
        run: |
          since=$(gh run list --workflow ixbuild-main.yml --status success --limit 1 --json headSha --jq '.[].headSha')
          since=${since:-$BEFORE}
          echo "since=$since" >>"$GITHUB_OUTPUT"
          bash .github/ixbuild/promote.sh "$since"
          ixbuild -C "$WORKSPACE_FOLDER" plan --since "$since" --format github

  canary:
    needs: plan
    if: needs.plan.outputs.canary != '[]'
    uses: ./.github/workflows/ixbuild-jobs.yml
    secrets: inherit
    with:
      scope: trusted
      environment: ixbuild-trusted
      shard: canary
      jobs: ${{ needs.plan.outputs.canary }}

  shards:
    name: shard ${{ matrix.shard.number }}
    needs: plan
    if: needs.plan.outputs.shards != '[]'
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(needs.plan.outputs.shards) }}
    uses: ./.github/workflows/ixbuild-jobs.yml
    secrets: inherit
    with:
      scope: trusted
      environment: ixbuild-trusted
      shard: shard${{ matrix.shard.number }}
      jobs: ${{ toJSON(matrix.shard.jobs) }}

  # A `local` job's fingerprint holds its machine, so it is planned and exported where it runs.
  finish:
    needs: [plan, canary, shards]
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    environment: ixbuild-trusted
    timeout-minutes: 360
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          lfs: true
          persist-credentials: false
      - name: Install ixbuild
        run: bash .github/ixbuild/install.sh
      - name: Run local jobs and export
        env:
          SINCE: ${{ needs.plan.outputs.since }}
          IXBUILD_AWS_ACCESS_KEY_ID: ${{ secrets.IXBUILD_AWS_ACCESS_KEY_ID }}
          IXBUILD_AWS_SECRET_ACCESS_KEY: ${{ secrets.IXBUILD_AWS_SECRET_ACCESS_KEY }}
        run: |
          ixbuild -C "$WORKSPACE_FOLDER" run --local-only --since "${SINCE:?the plan left no outputs}"
          # If this fails for a job, the export refuses its curve and still takes the others.
          ixbuild -C "$WORKSPACE_FOLDER" run --step process --since "$SINCE" || true
          ixbuild -C "$WORKSPACE_FOLDER" export --since "$SINCE" --out "$RUNNER_TEMP/export"
      - name: Upload whole curves
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: results
          path: ${{ runner.temp }}/export
          overwrite: true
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

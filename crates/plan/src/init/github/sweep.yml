name: ixbuild sweep

# A label starts a sweep; labels.sh lists them. A fork's runs only when a maintainer names a commit that they have read.
on:
  pull_request:
    types: [labeled, unlabeled, synchronize, reopened, ready_for_review, closed]
  workflow_dispatch:
    inputs:
      pull: { type: number, required: true, description: The pull request }
      commit: { type: string, required: true, description: The full hash of its reviewed commit }
      spot-check: { type: boolean, default: false, description: "Measure only a few jobs for its undeclared edits, and judge those" }

permissions:
  contents: read

# A push waits for the sweep before it, whose results it then reuses. Closing, or removing a sweep's label, cancels it.
# Other labels and a fork's pushes get a group of their own, in which nothing runs.
concurrency:
  group: >-
    ixbuild-sweep-${{ (!github.event.label || contains(fromJSON('["sweep-enabled", "full-sweep-enabled", "non-canary-full-sweep-enabled", "full-sweep-fail-fast", "full-sweep-fail-fast-no-canary",
    "all-evals", "evals-only", "slower-ok"]'), github.event.label.name))
    && (github.event.pull_request.head.repo.full_name == github.repository && github.event.pull_request.number || inputs.pull)
    || format('run-{0}', github.run_id) }}
  cancel-in-progress: ${{ github.event.action == 'unlabeled' && github.event.label.name != 'slower-ok' || github.event.action == 'closed' }}

env:
  WORKSPACE_FOLDER: .
  AWS_REGION: ${{ vars.IXBUILD_AWS_REGION }}
  IXBUILD_AWS_ENDPOINT_URL: ${{ vars.IXBUILD_AWS_ENDPOINT_URL }}
  IXBUILD_REMOTE: ${{ vars.IXBUILD_REMOTE }}
  IXBUILD_SCOPE: pr-${{ github.event.pull_request.number || inputs.pull }}
  PULL: ${{ github.event.pull_request.number || inputs.pull }}
  BASE: origin/${{ github.base_ref || github.event.repository.default_branch }}

jobs:
  binary:
    if: >-
      github.event_name == 'workflow_dispatch'
      || github.event.pull_request.head.repo.full_name == github.repository && !github.event.pull_request.draft
      && github.event.pull_request.state == 'open'
      && (!github.event.label || contains(fromJSON('["sweep-enabled", "full-sweep-enabled", "non-canary-full-sweep-enabled", "full-sweep-fail-fast", "full-sweep-fail-fast-no-canary",
      "all-evals", "evals-only", "slower-ok"]'), github.event.label.name))
      && (contains(github.event.pull_request.labels.*.name, 'sweep-enabled')
      || contains(github.event.pull_request.labels.*.name, 'full-sweep-enabled')
      || contains(github.event.pull_request.labels.*.name, 'non-canary-full-sweep-enabled')
      || contains(github.event.pull_request.labels.*.name, 'full-sweep-fail-fast')
      || contains(github.event.pull_request.labels.*.name, 'full-sweep-fail-fast-no-canary'))
    uses: ./.github/workflows/ixbuild-binary.yml
    secrets: inherit
    with:
      for-fleet: true

  plan:
    needs: binary
    runs-on: ${{ vars.IXBUILD_RUNNER || 'ubuntu-latest' }}
    environment:
      name: ixbuild-pull-request
      deployment: false
    timeout-minutes: 30
    permissions:
      contents: read
      pull-requests: read
    outputs:
      canary: ${{ steps.plan.outputs.canary }}
      shards: ${{ steps.plan.outputs.shards }}
      blocked: ${{ steps.plan.outputs.blocked }}
      arguments: ${{ steps.plan.outputs.arguments }}
      fail-fast: ${{ steps.labels.outputs.fail-fast }}
      accepted: ${{ steps.labels.outputs.accepted }}
    steps:
      - name: Require the reviewed head
        if: github.event_name == 'workflow_dispatch'
        env:
          GH_TOKEN: ${{ github.token }}
          COMMIT: ${{ inputs.commit }}
        # A branch could move between the review and the sweep.
        run: |
          head=$(gh api "repos/$GITHUB_REPOSITORY/pulls/$PULL" --jq .head.sha)
          if [[ $COMMIT != "$head" ]]; then echo "The pull request's head is $head. Review that." && exit 1; fi
      - uses: actions/checkout@v7
        with:
          ref: ${{ inputs.commit }}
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
      - name: Read the labels
        id: labels
        env:
          GH_TOKEN: ${{ github.token }}
        run: bash .github/ixbuild/labels.sh "$PULL" >>"$GITHUB_OUTPUT"
      - name: Plan
        id: plan
        env:
          OPTIONS: ${{ inputs.spot-check && '--spot-check' || steps.labels.outputs.options }}
          CANARY: ${{ steps.labels.outputs.canary }}
          IXBUILD_AWS_ACCESS_KEY_ID: ${{ secrets.IXBUILD_AWS_ACCESS_KEY_ID }}
          IXBUILD_AWS_SECRET_ACCESS_KEY: ${{ secrets.IXBUILD_AWS_SECRET_ACCESS_KEY }}
        run: |
          read -ra arguments <<<"--base $(git rev-parse "$BASE") $OPTIONS"
          echo "arguments=${arguments[*]}" >>"$GITHUB_OUTPUT"
          if [[ $CANARY == false ]]; then arguments+=(--no-canary); fi
          ixbuild -C "$WORKSPACE_FOLDER" plan "${arguments[@]}" --format github
      - name: Require a shared store
        if: steps.plan.outputs.jobs != '0'
        run: bash .github/ixbuild/require-store.sh

  canary:
    needs: [binary, plan]
    if: needs.plan.outputs.canary != '[]'
    uses: ./.github/workflows/ixbuild-jobs.yml
    secrets: inherit
    with:
      revision: ${{ needs.binary.outputs.revision }}
      scope: pr-${{ github.event.pull_request.number || inputs.pull }}
      environment: ixbuild-pull-request
      arguments: ${{ needs.plan.outputs.arguments }}
      fail-fast: ${{ needs.plan.outputs.fail-fast == 'true' }}
      commit: ${{ inputs.commit }}
      shard: canary
      jobs: ${{ needs.plan.outputs.canary }}

  shards:
    name: shard ${{ matrix.shard.number }}
    needs: [binary, plan, canary]
    if: >-
      !cancelled() && needs.plan.result == 'success' && needs.plan.outputs.shards != '[]'
      && (needs.canary.result == 'success' || needs.canary.result == 'skipped')
    strategy:
      fail-fast: ${{ needs.plan.outputs.fail-fast == 'true' }}
      matrix:
        shard: ${{ fromJSON(needs.plan.outputs.shards) }}
    uses: ./.github/workflows/ixbuild-jobs.yml
    secrets: inherit
    with:
      revision: ${{ needs.binary.outputs.revision }}
      scope: pr-${{ github.event.pull_request.number || inputs.pull }}
      environment: ixbuild-pull-request
      arguments: ${{ needs.plan.outputs.arguments }}
      fail-fast: ${{ needs.plan.outputs.fail-fast == 'true' }}
      commit: ${{ inputs.commit }}
      shard: shard${{ matrix.shard.number }}
      jobs: ${{ toJSON(matrix.shard.jobs) }}

  # A `local` job's fingerprint holds its machine, so it is planned where it runs.
  finish:
    needs: [binary, plan, canary, shards]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ${{ vars.IXBUILD_RUNNER || 'ubuntu-latest' }}
    environment:
      name: ixbuild-pull-request
      deployment: false
    timeout-minutes: 360
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v7
        with:
          submodules: true
          ref: ${{ inputs.commit }}
          fetch-depth: 0
          lfs: true
          persist-credentials: false
      - uses: ./.github/ixbuild
        with:
          revision: ${{ needs.binary.outputs.revision }}
      # Install what `local` jobs need here, and add their secrets to the next step.
      - name: Run local jobs
        env: &arguments
          # A run that was started by hand has no labels in its event, and ixbuild reads them here too.
          CI_MERGE_REQUEST_LABELS: ${{ needs.plan.outputs.accepted }}
          ARGUMENTS: ${{ needs.plan.outputs.arguments }}
          IXBUILD_AWS_ACCESS_KEY_ID: ${{ secrets.IXBUILD_AWS_ACCESS_KEY_ID }}
          IXBUILD_AWS_SECRET_ACCESS_KEY: ${{ secrets.IXBUILD_AWS_SECRET_ACCESS_KEY }}
        run: |
          read -ra arguments <<<"$ARGUMENTS"
          exec ixbuild -C "$WORKSPACE_FOLDER" run --local-only --follow "${arguments[@]}"
      - name: Measure local jobs in pairs
        if: ${{ !inputs.spot-check }}
        env: *arguments
        run: |
          read -ra arguments <<<"${ARGUMENTS/--all-evals/}"
          exec ixbuild -C "$WORKSPACE_FOLDER" compare "${arguments[@]}" --local-only --measure >/dev/null
      - name: Judge
        id: judge
        if: ${{ !cancelled() }}
        env: *arguments
        # The codes 1 and 3 are verdicts. They fail the last step, once they have been reported.
        run: |
          read -r _ base _ <<<"$ARGUMENTS"
          read -ra judge <<<"compare --check ${ARGUMENTS/--all-evals/}"
          if [[ $ARGUMENTS == *--spot-check* ]]; then judge=(plan --behind --base "$base"); fi
          status=0
          ixbuild -C "$WORKSPACE_FOLDER" "${judge[@]}" --format markdown >"$RUNNER_TEMP/verdict.md" || status=$?
          if ((status != 0 && status != 1 && status != 3)); then exit "$status"; fi
          echo "status=$status" >>"$GITHUB_OUTPUT"
          cat "$RUNNER_TEMP/verdict.md" >>"$GITHUB_STEP_SUMMARY"
          ixbuild -C "$WORKSPACE_FOLDER" report --base "$base" --out "$RUNNER_TEMP/report.html"
      - name: Upload the report
        id: report
        if: ${{ !cancelled() && steps.judge.outcome == 'success' }}
        continue-on-error: true
        uses: actions/upload-artifact@v7
        with:
          name: report
          path: ${{ runner.temp }}/report.html
          overwrite: true
          retention-days: 14
      - name: Comment
        if: ${{ !cancelled() && steps.judge.outcome == 'success' }}
        env:
          GH_TOKEN: ${{ github.token }}
          COMMIT: ${{ github.event.pull_request.head.sha || inputs.commit }}
          REPORT: ${{ steps.report.outputs.artifact-url }}
          IXBUILD_AWS_ACCESS_KEY_ID: ${{ secrets.IXBUILD_AWS_ACCESS_KEY_ID }}
          IXBUILD_AWS_SECRET_ACCESS_KEY: ${{ secrets.IXBUILD_AWS_SECRET_ACCESS_KEY }}
        run: |
          printf 'The sweep of %s has ended%s.\n\n' "$COMMIT" "${REPORT:+: [report]($REPORT)}" |
            cat - "$RUNNER_TEMP/verdict.md" >"$RUNNER_TEMP/sweep.md"
          bash .github/ixbuild/comment.sh "$PULL" verdict "$RUNNER_TEMP/sweep.md"
          bash .github/ixbuild/preview.sh "$PULL"
      - name: Keep results that could not be shared
        if: failure() || cancelled()
        uses: actions/upload-artifact@v7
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
      - name: Require that the change is not worse
        if: ${{ !cancelled() && steps.judge.outcome == 'success' }}
        env:
          STATUS: ${{ steps.judge.outputs.status }}
        run: |
          head -n 1 "$RUNNER_TEMP/verdict.md" | cut -c 4-
          exit "$STATUS"

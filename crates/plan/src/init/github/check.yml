name: ixbuild check

on: pull_request

permissions:
  contents: read

concurrency: ixbuild-check-${{ github.event.pull_request.number }}

env:
  WORKSPACE_FOLDER: .
  AWS_REGION: ${{ vars.IXBUILD_AWS_REGION }}
  IXBUILD_AWS_ENDPOINT_URL: ${{ vars.IXBUILD_AWS_ENDPOINT_URL }}
  BASE: origin/${{ github.base_ref }}

jobs:
  binary:
    uses: ./.github/workflows/ixbuild-binary.yml
    secrets: inherit

  check:
    needs: binary
    runs-on: ${{ github.event.pull_request.head.repo.full_name == github.repository && vars.IXBUILD_RUNNER || 'ubuntu-latest' }}
    timeout-minutes: 30
    permissions:
      contents: read
      pull-requests: write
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
      - name: Check
        run: ixbuild -C "$WORKSPACE_FOLDER" check --base "$BASE" --format github
      - name: Plan
        id: plan
        if: ${{ !cancelled() }}
        env:
          IS_FORK: ${{ github.event.pull_request.head.repo.full_name != github.repository }}
          IXBUILD_REMOTE: ${{ vars.IXBUILD_REMOTE }}
          IXBUILD_SCOPE: pr-${{ github.event.pull_request.number }}
          IXBUILD_AWS_ACCESS_KEY_ID: ${{ secrets.IXBUILD_AWS_ACCESS_KEY_ID }}
          IXBUILD_AWS_SECRET_ACCESS_KEY: ${{ secrets.IXBUILD_AWS_SECRET_ACCESS_KEY }}
        run: |
          if [[ $IS_FORK == true || $IXBUILD_REMOTE == s3://* && -z $IXBUILD_AWS_ACCESS_KEY_ID ]]; then
            unset IXBUILD_REMOTE
            echo "This pull request has no secrets, so its plan does not see stored results." >>"$GITHUB_STEP_SUMMARY"
          fi
          ixbuild -C "$WORKSPACE_FOLDER" plan --base "$BASE" --format github
          ixbuild -C "$WORKSPACE_FOLDER" plan --behind --format markdown >>"$GITHUB_STEP_SUMMARY"
          cp "$GITHUB_STEP_SUMMARY" "$RUNNER_TEMP/plan.md"
      - name: Comment
        # A fork's token cannot write.
        if: ${{ !cancelled() && steps.plan.outcome == 'success' && github.event.pull_request.head.repo.full_name == github.repository }}
        env:
          GH_TOKEN: ${{ github.token }}
          PULL: ${{ github.event.pull_request.number }}
          IXBUILD_REMOTE: ${{ vars.IXBUILD_REMOTE }}
          IXBUILD_AWS_ACCESS_KEY_ID: ${{ secrets.IXBUILD_AWS_ACCESS_KEY_ID }}
          IXBUILD_AWS_SECRET_ACCESS_KEY: ${{ secrets.IXBUILD_AWS_SECRET_ACCESS_KEY }}
        run: |
          bash .github/ixbuild/comment.sh "$PULL" plan "$RUNNER_TEMP/plan.md"
          bash .github/ixbuild/preview.sh "$PULL"

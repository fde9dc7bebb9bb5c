name: ixbuild reuse

# The comment only authorises: main promotes after the merge. This answers with what it would take.
on:
  issue_comment:
    types: [created]

permissions:
  contents: read

env:
  WORKSPACE_FOLDER: .
  AWS_REGION: ${{ vars.IXBUILD_AWS_REGION }}
  IXBUILD_AWS_ENDPOINT_URL: ${{ vars.IXBUILD_AWS_ENDPOINT_URL }}
  IXBUILD_REMOTE: ${{ vars.IXBUILD_REMOTE }}

jobs:
  binary:
    if: >-
      github.event.issue.pull_request &&
      (contains(github.event.comment.body, '/reuse-sweep-run') || contains(github.event.comment.body, '/use '))
    uses: ./.github/workflows/ixbuild-binary.yml
    secrets: inherit

  preview:
    needs: binary
    runs-on: ${{ vars.IXBUILD_RUNNER || 'ubuntu-latest' }}
    environment:
      name: ixbuild-pull-request
      deployment: false
    timeout-minutes: 30
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
          lfs: true
      - uses: ./.github/ixbuild
        with:
          revision: ${{ needs.binary.outputs.revision }}
      - name: Preview
        env:
          GH_TOKEN: ${{ github.token }}
          PULL: ${{ github.event.issue.number }}
          IXBUILD_AWS_ACCESS_KEY_ID: ${{ secrets.IXBUILD_AWS_ACCESS_KEY_ID }}
          IXBUILD_AWS_SECRET_ACCESS_KEY: ${{ secrets.IXBUILD_AWS_SECRET_ACCESS_KEY }}
        # The pull request is read as a commit. None of its code runs.
        run: |
          git fetch origin "refs/pull/$PULL/merge"
          bash .github/ixbuild/preview.sh "$PULL" FETCH_HEAD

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
  IXBUILD_REMOTE: ${{ vars.IXBUILD_REMOTE }}

jobs:
  binary:
    if: >-
      github.event.issue.pull_request &&
      (contains(github.event.comment.body, '/reuse-sweep-run') || contains(github.event.comment.body, '/use '))
    uses: ./.github/workflows/ixbuild-binary.yml

  preview:
    needs: binary
    runs-on: ubuntu-latest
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
      - name: Preview
        env:
          GH_TOKEN: ${{ github.token }}
          PULL: ${{ github.event.issue.number }}
          IXBUILD_SCOPE: trusted
          IXBUILD_AWS_ACCESS_KEY_ID: ${{ secrets.IXBUILD_AWS_ACCESS_KEY_ID }}
          IXBUILD_AWS_SECRET_ACCESS_KEY: ${{ secrets.IXBUILD_AWS_SECRET_ACCESS_KEY }}
        # The pull request is read as a commit. None of its code runs.
        run: |
          request=$(bash .github/ixbuild/authorised.sh "$PULL")
          if [[ -z $request ]]; then exit 0; fi
          read -ra arguments <<<"$request"
          git fetch origin "refs/pull/$PULL/merge"
          ixbuild -C "$WORKSPACE_FOLDER" reuse-sweep-run "${arguments[@]}" --head FETCH_HEAD --dry-run >"$RUNNER_TEMP/preview"
          tail -n 100 "$RUNNER_TEMP/preview" | sed 's/^/    /; 1i Merging promotes these results:\n' >"$RUNNER_TEMP/reuse.md"
          bash .github/ixbuild/comment.sh "$PULL" reuse "$RUNNER_TEMP/reuse.md"

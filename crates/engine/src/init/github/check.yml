name: ixbuild check

on: pull_request

permissions:
  contents: read

env:
  WORKSPACE_FOLDER: .
  IXBUILD_GIT: ${{ vars.IXBUILD_GIT }}
  IXBUILD_REV: ${{ vars.IXBUILD_REV }}
  AWS_REGION: ${{ vars.IXBUILD_AWS_REGION }}
  BASE: origin/${{ github.base_ref }}

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          lfs: true
          persist-credentials: false
      - name: Install ixbuild
        run: bash .github/ixbuild/install.sh
      - name: Check
        run: ixbuild -C "$WORKSPACE_FOLDER" check --base "$BASE" --format github
      - name: Plan
        if: ${{ !cancelled() }}
        env:
          IXBUILD_REMOTE: ${{ vars.IXBUILD_REMOTE }}
          IXBUILD_SCOPE: pr-${{ github.event.pull_request.number }}
          IXBUILD_AWS_ACCESS_KEY_ID: ${{ secrets.IXBUILD_AWS_ACCESS_KEY_ID }}
          IXBUILD_AWS_SECRET_ACCESS_KEY: ${{ secrets.IXBUILD_AWS_SECRET_ACCESS_KEY }}
        run: |
          if [[ -z $IXBUILD_AWS_ACCESS_KEY_ID ]]; then
            unset IXBUILD_REMOTE
            echo "This pull request has no secrets, so its plan does not see stored results." >>"$GITHUB_STEP_SUMMARY"
          fi
          ixbuild -C "$WORKSPACE_FOLDER" plan --base "$BASE" --format github

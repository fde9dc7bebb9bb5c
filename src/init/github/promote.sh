#!/usr/bin/env bash
# Usage: promote.sh SINCE
# Promotes the results of every authorised pull request that was merged after the commit SINCE.
set -euo pipefail

commits=$(git rev-list --first-parent --reverse "$1..HEAD")
for commit in $commits; do
  pulls=$(gh api "repos/$GITHUB_REPOSITORY/commits/$commit/pulls" --jq '.[] | select(.merged_at) | .number')
  for pull in $pulls; do
    request=$(bash "$(dirname "$0")/authorised.sh" "$pull")
    read -ra arguments <<<"$request"
    if [[ -n $request ]]; then
      ixbuild -C "$WORKSPACE_FOLDER" reuse-sweep-run "${arguments[@]}"
    fi
  done
done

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
      # A run id that the pull request does not have exits 1. It must not stop this push, or every later one.
      status=0
      ixbuild -C "$WORKSPACE_FOLDER" reuse-sweep-run "${arguments[@]}" || status=$?
      if ((status == 1)); then
        echo "::warning::Nothing was promoted from pull request $pull."
      elif ((status > 1)); then
        exit "$status"
      fi
    fi
  done
done

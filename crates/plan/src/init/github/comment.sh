#!/usr/bin/env bash
# Usage: comment.sh PULL_REQUEST plan|verdict|reuse FILE
# Replaces one section of the pull request's only comment from ixbuild.
set -euo pipefail

issues=repos/$GITHUB_REPOSITORY/issues
id=$(gh api --paginate "$issues/$1/comments" --jq '
  .[] | select(.user.login == "github-actions[bot]" and (.body | startswith("<!-- ixbuild "))) | .id' | sed -n 1p)
old=
if [[ -n $id ]]; then old=$(gh api "$issues/comments/$id" --jq .body); fi

for section in plan verdict reuse; do
  marker="<!-- ixbuild $section -->"
  echo "$marker"
  if [[ $section == "$2" ]]; then
    # GitHub limits a comment to 65,536 characters.
    awk '(size += length + 1) > 20000 { print "\nThe rest is in the run\047s summary."; exit } !/^<!-- ixbuild /' "$3"
    echo
  else
    awk -v marker="$marker" '/^<!-- ixbuild / { is_own = $0 == marker; next } is_own' <<<"$old"
  fi
done >"$RUNNER_TEMP/comment.md"

if [[ -n $id ]]; then
  gh api --method PATCH "$issues/comments/$id" --silent --field "body=@$RUNNER_TEMP/comment.md"
else
  gh api "$issues/$1/comments" --silent --field "body=@$RUNNER_TEMP/comment.md"
fi

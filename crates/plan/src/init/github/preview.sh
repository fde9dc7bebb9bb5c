#!/usr/bin/env bash
# Usage: preview.sh PULL_REQUEST [COMMIT]
# Says in the pull request's comment what a merge would promote, if someone has asked for promotion. COMMIT is the pull
# request's trial merge, and is the work tree by default. None of its code runs.
set -euo pipefail

scripts=$(dirname "$0")
request=$(bash "$scripts/authorised.sh" "$1")
if [[ -z $request ]]; then exit 0; fi
read -ra arguments <<<"$request"

title='Merging promotes these results:'
IXBUILD_SCOPE=trusted ixbuild -C "$WORKSPACE_FOLDER" reuse-sweep-run "${arguments[@]}" ${2:+--head "$2"} --dry-run \
  >"$RUNNER_TEMP/preview" 2>&1 || title='Merging promotes nothing:'
{
  printf '%s\n\n' "$title"
  tail -n 100 "$RUNNER_TEMP/preview" | sed 's/^/    /'
} >"$RUNNER_TEMP/reuse.md"
bash "$scripts/comment.sh" "$1" reuse "$RUNNER_TEMP/reuse.md"

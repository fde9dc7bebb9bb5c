#!/usr/bin/env bash
# Usage: authorised.sh PULL_REQUEST
# Finds the newest `/reuse-sweep-run [RUN_ID]` or `/use RUN_ID` of someone who may write to the repository, and
# prints the arguments for `ixbuild reuse-sweep-run`. It prints nothing if there is no such comment.
set -euo pipefail

# shellcheck disable=SC2016 # The variable is jq's.
requests=$(gh api --paginate "repos/$GITHUB_REPOSITORY/issues/$1/comments" --jq '
  .[] | select(.user.type == "User") | .user.login as $login | .body | split("\n")[]
  | select(test("^/(reuse-sweep-run( +[0-9]+)?|use +[0-9]+)\\s*$")) | "\($login) \(gsub("[^0-9]"; ""))"')
while read -r login run; do
  [[ -n $login ]] || continue
  permission=$(gh api "repos/$GITHUB_REPOSITORY/collaborators/$login/permission" --jq .permission)
  if [[ $permission == admin || $permission == write ]]; then
    echo "--pr $1 $run"
    exit
  fi
done < <(tac <<<"$requests")

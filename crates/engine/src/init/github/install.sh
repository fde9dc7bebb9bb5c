#!/usr/bin/env bash
# Puts ixbuild on the PATH of the later steps, unless the machine has it.
set -euo pipefail

command -v ixbuild && exit
: "${IXBUILD_GIT:?set the repository variable IXBUILD_GIT to the git URL of ixbuild}"
: "${IXBUILD_REV:?set the repository variable IXBUILD_REV to a commit of ixbuild}"
root=$RUNNER_TOOL_CACHE/ixbuild/$IXBUILD_REV
if [[ ! -x $root/bin/ixbuild ]]; then
  (cd "$RUNNER_TEMP" && cargo install --locked --root "$root" --git "$IXBUILD_GIT" --rev "$IXBUILD_REV" ixbuild)
fi
echo "$root/bin" >>"$GITHUB_PATH"

#!/usr/bin/env bash
# Fails unless this runner has a store that others can share. Without one, a fleet's results would be paid for and lost.
set -euo pipefail

if [[ -z ${IXBUILD_REMOTE-} ]]; then
  echo "::error::Jobs on other runners need a shared store. Set the repository variable IXBUILD_REMOTE."
  exit 1
elif [[ $IXBUILD_REMOTE != s3://* && ${RUNNER_ENVIRONMENT-} == github-hosted ]]; then
  echo "::error::IXBUILD_REMOTE is a folder, which GitHub's runners cannot share. Set IXBUILD_RUNNER to a label that has it."
  exit 1
fi

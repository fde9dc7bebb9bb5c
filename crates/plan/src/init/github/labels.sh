#!/usr/bin/env bash
# Usage: labels.sh PULL_REQUEST
# Prints what a pull request's labels ask of its sweep, as a step's outputs.
set -euo pipefail

labels=$(gh api --paginate "repos/$GITHUB_REPOSITORY/issues/$1/labels" --jq '.[].name')
sweeps=0 options=() canary=true fail_fast=false accepted=
while read -r label; do
  case $label in
    sweep-enabled) options+=(--trim-conc) ;;
    full-sweep-enabled) ;;
    non-canary-full-sweep-enabled) canary=false ;;
    full-sweep-fail-fast) fail_fast=true ;;
    full-sweep-fail-fast-no-canary) canary=false fail_fast=true ;;
    all-evals | evals-only)
      options+=("--$label")
      continue
      ;;
    slower-ok)
      accepted=$label
      continue
      ;;
    agentx-fast)
      echo "ixbuild would ignore agentx-fast and pay for full-length jobs. Remove that label." >&2
      exit 1
      ;;
    *) continue ;;
  esac
  sweeps=$((sweeps + 1))
done <<<"$labels"

if ((sweeps > 1)); then
  echo "The pull request has $sweeps sweep labels. Keep one." >&2
  exit 1
elif ((sweeps == 0)) && [[ ${GITHUB_EVENT_NAME-} == pull_request ]]; then
  echo "The pull request no longer has a sweep label." >&2
  exit 1
fi
printf '%s\n' "options=${options[*]}" "canary=$canary" "fail-fast=$fail_fast" "accepted=$accepted"

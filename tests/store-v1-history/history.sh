#!/usr/bin/env bash
# Makes a repository, with the same commit ids each time, in the current folder.
# `store` is the shared store that release 0.1.0 wrote along the way, with its binary in RELEASE and an empty
# folder in IXBUILD_REMOTE. It must never be edited.
set -euo pipefail
export GIT_{AUTHOR,COMMITTER}_{NAME=test,EMAIL=test@example.test,DATE=2026-12-01T00:00:00Z} RUNNER_NAME=lab_0

release() { if [[ -n ${RELEASE:-} ]]; then IXBUILD_SCOPE=$1 "$RELEASE" "${@:2}"; fi; }
commit() { git add -A && git commit -qm "$1"; }
entry() { printf -- '- { config-keys: [%s], %s description: [%s], pr-link: XXX }\n' "$1" "$2" "$1" >>perf-changelog.yaml; }

git init -q -b main
mkdir configs
# shellcheck disable=SC2016
printf '%s\n' 'command: bash $NAME.sh >result.json' 'outputs: [result.json]' >configs/ixbuild.yaml
printf 'labels:\n  lab: [lab_0]\n' >configs/runners.yaml
for name in plain waived promoted edited model; do
  printf '%s: { name: %s, runner: lab, scenarios: { matrix: [{ size: 1 }] } }\n' $name $name >>configs/lab-master.yaml
  echo "echo '{\"$name\": 1}'" >$name.sh
done
echo 'python3 tool.py settings.yaml' >plain.sh
echo 'print("{\"plain\": 1}")' >tool.py
echo '{ zeta: 1, alpha: 2 }' >settings.yaml
echo 'cat model.bin' >model.sh
echo '{"model": 1}' >model.bin
echo model.bin >.gitignore
entry '"*"' ''
commit First
release trusted run plain waived model

echo 'export QUIET=1' >>waived.sh
entry waived 'perf-neutral: true,'
commit Waiver

git switch -qc pull
sed -i s/1/2/ promoted.sh
entry promoted ''
commit 'On a branch that is then deleted'
release pr-7 run promoted
git switch -q main
git merge -q --squash pull >/dev/null
commit Squashed
git branch -qD pull
git reflog expire --expire=now --all
git gc -q --prune=now
release trusted reuse-sweep-run --pr 7

echo 'cat untracked.json' >edited.sh
echo '{"edited": 2}' >untracked.json
release pr-8 run edited
rm -rf .ixcache

#!/usr/bin/env bash
# Makes a repository in InferenceX's layout, with the same commit id each time, in the current folder.
# `store` is what release 0.1.0 then wrote with `run --all`, under a preset whose command processed the results too.
# It must never be edited.
set -euo pipefail
export GIT_{AUTHOR,COMMITTER}_{NAME=test,EMAIL=test@example.test,DATE=2026-12-01T00:00:00Z}

mkdir configs runners utils
cat >configs/nvidia-master.yaml <<'END'
key:
  image: a/b:1
  model: org/m
  model-prefix: m
  runner: cluster:lab
  precision: fp8
  framework: engine
  multinode: false
  scenarios:
    fixed-seq-len:
      - { isl: 8192, osl: 1024, search-space: [{ tp: 4, conc-list: [16] }] }
    agentic-coding:
      - { search-space: [{ tp: 4, kv-offloading: none, conc-list: [2] }] }
END
echo 'labels: { "cluster:lab": [lab_0] }' >configs/runners.yaml
cat >runners/launch_lab.sh <<'END'
if [[ $EVAL_ONLY == true ]]; then echo '{"results": {}}' >results.json; else echo '{"tput": 5}' >"$RESULT_FILENAME.json"; fi
END
cat >utils/process_result.py <<'END'
import os, shutil
shutil.copy(os.environ["RESULT_FILENAME"] + ".json", "agg_" + os.environ["RESULT_FILENAME"] + ".json")
END
git init -q -b main
git add -A
git commit -qm First

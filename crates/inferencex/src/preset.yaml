# Settings for SemiAnalysisAI/InferenceX. They stand for its two benchmark workflows: name the result and start
# the launcher of the node's family. What the launcher left is stored as it is, and then processed and checked.

command: |
  set -e
  if [[ $IS_MULTINODE == true ]]; then
    shape=prefill-tp$PREFILL_TP-pp$PREFILL_PP_SIZE-dcp$PREFILL_DCP_SIZE-pcp$PREFILL_PCP_SIZE
    shape+=-ep$PREFILL_EP-dp$PREFILL_DP_ATTN-nw$PREFILL_NUM_WORKERS
    shape+=_decode-tp$DECODE_TP-pp$DECODE_PP_SIZE-dcp$DECODE_DCP_SIZE-pcp$DECODE_PCP_SIZE
    shape+=-ep$DECODE_EP-dp$DECODE_DP_ATTN-nw$DECODE_NUM_WORKERS
    load=${CONC_LIST// /x}
  else
    shape=tp$TP-pp$PP_SIZE-dcp$DCP_SIZE-pcp$PCP_SIZE-ep$EP_SIZE-dpa$DP_ATTENTION
    load=$CONC
  fi
  name=${EXP_NAME}_${PRECISION}_${FRAMEWORK}_${shape}_disagg-${DISAGG}_spec-${SPEC_DECODING}_conc${load}_$RUNNER_NAME
  export RESULT_FILENAME=$name${RECIPE_FINGERPRINT:+_recipe-${RECIPE_FINGERPRINT:0:16}}

  bash "./runners/launch_${RUNNER_NAME%%_*}.sh"

  # A shared file system can show a result some seconds late.
  await() {
    for _ in 1 2 3 4 5 6 7 8 9 10; do
      if [[ -f $1 ]]; then return 0; fi
      sleep 1
    done
    echo "the launcher left no $1" >&2
    return 1
  }

  if [[ $EVAL_ONLY == true ]]; then
    exit 0
  elif [[ $IS_MULTINODE != true ]]; then
    await "$RESULT_FILENAME.json"
  elif [[ $IS_AGENTIC == 1 ]]; then
    for conc in $CONC_LIST; do
      await "${RESULT_FILENAME}_conc$conc.json"
    done
  fi

# Some launchers leave their allocation and containers for the workflow to remove. Only a runner's containers are all its own.
cleanup: |
  launcher=runners/launch_${RUNNER_NAME%%_*}.sh
  if grep -qE 'salloc|sbatch|srtctl|submit' "$launcher" && command -v scancel >/dev/null; then
    scancel --user "$(id -u)" --name "$RUNNER_NAME"
    while [[ -n $(squeue --user "$(id -u)" --name "$RUNNER_NAME" --noheader) ]]; do sleep 2; done
  elif [[ $GITHUB_ACTIONS == true ]] && grep -q 'docker run' "$launcher"; then
    docker ps --all --quiet | xargs --no-run-if-empty docker rm --force
  fi

# The launchers wait in silence for up to two hours: for a server to start, or for SWE-bench to be scored.
stall: 4h

outputs: ["${MODEL_PREFIX}_*.json"]
optional-outputs:
  [server.log, "gpu_metrics*", multinode_server_logs.tar.gz, LOGS/power, "LOGS/*/results_*.json", power-producer-sha.txt]

process:
  command: |
    if [[ $IS_MULTINODE == true && -z $POWER_PRODUCER_SHA && -f power-producer-sha.txt ]]; then
      POWER_PRODUCER_SHA=$(<power-producer-sha.txt)
    fi
    for file in "$MODEL_PREFIX"_*.json; do
      if [[ $IS_MULTINODE == true ]]; then
        [[ $file =~ _gpus_([0-9]+)(_ctx_([0-9]+)_gen_([0-9]+))? ]] || continue
        export PREFILL_GPUS=${BASH_REMATCH[3]:-${BASH_REMATCH[1]}} DECODE_GPUS=${BASH_REMATCH[4]:-0}
      elif [[ $file == *.pytorch.json ]]; then
        continue
      fi
      RESULT_FILENAME=${file%.json} python3 utils/process_result.py
    done
  outputs: ["agg_${MODEL_PREFIX}_*.json"]
  optional-outputs: ["power_validation_*.json"]

# The defaults of the workflows' inputs.
env:
  REQUIRE_POWER: "0"
  AIPERF_EXPERIMENTAL_FAST: "0"
  EVAL_LIMIT: ""
  SWEBENCH_GEN_MODE: ""

# The launchers copy whole recipe folders, which would make every recipe count for every job.
observe: false

# Jobs are given folders that hold these, and read none of them.
ignore: ["**/*.md", "**/test_*.py", experimental]

pass-env: [HF_TOKEN, MODAL_TOKEN_ID, MODAL_TOKEN_SECRET, GITHUB_ACTIONS, GITHUB_RUN_ID, GITHUB_RUN_ATTEMPT]

overrides:
  - when: { multinode: false }
    workflow-env:
      file: .github/workflows/benchmark-tmpl.yml
      step: runners/launch_
      unhashed: [SALLOC_EXCLUDE]
  - when: { multinode: true }
    env: { POWER_PRODUCER_SHA: "" }
    workflow-env:
      file: .github/workflows/benchmark-multinode-tmpl.yml
      step: runners/launch_
      unhashed: [SALLOC_EXCLUDE]
  - when: { scenario: agentic-coding }
    # The two that are left out take gigabytes, and nothing reads them.
    optional-outputs:
      [results, LOGS/agentic, multinode_server_logs.tar.gz, "!**/aiperf_artifacts/{inputs.json,profile_export_raw.jsonl}"]
    process:
      command: |
        if [[ $IS_MULTINODE == true ]]; then
          for file in "$MODEL_PREFIX"_*_conc*.json; do
            python3 -c 'import json, sys; json.load(sys.stdin).get("num_requests_successful") or sys.exit("no request succeeded")' \
              <"$file"
          done
        elif [[ -f utils/agentic/validation/validate_agentic_result.py ]]; then
          python3 -m utils.agentic.validation.validate_agentic_result results/aiperf_artifacts \
            --failed-request-threshold "$AIPERF_FAILED_REQUEST_THRESHOLD"
        fi
  - when: { kind: eval }
    outputs: ["results*.json"]
    optional-outputs:
      [meta_env.json, "sample*.jsonl", agent_preds.json, predictions.jsonl, "swebench_report_*.json", "*.traj*", server.log]
    process:
      command: |
        if [[ -f utils/evals/validate_scores.py ]]; then
          python3 utils/evals/validate_scores.py ${EVAL_CONC:+--expected-concs "$EVAL_CONC"}
        fi

launchers: runners/launch_*.sh

analysis:
  mounts: [/workspace, /infmax-workspace]
  outside-includes: ["*/bin/activate", "*/bin/env", "*/uv/env", "*/profile.d/conda.sh"]
  recipes: ["benchmarks/multi_node/srt-slurm-recipes/**/*.yaml"]
  not-read-whole: [.]
  calls:
    # srt-slurm's eval step sources the library from the mounted workspace.
    srtctl: |
      if [[ $RUN_EVAL == true ]]; then
        cd /infmax-workspace
        source benchmarks/benchmark_lib.sh
        export EVAL_CONCURRENT_REQUESTS=$EVAL_CONC
        run_eval --framework lm-eval --port "$SRT_FRONTEND_PORT"
        append_lm_eval_summary
      fi
  evals:
    # It turns a recipe into these three variables, and into exports that only the engine reads.
    benchmarks/multi_node/llm-d/server.sh: read -r ROLE_EXTRA_ARGS TP_SIZE ROLE_ENABLE_EP < <(python3)
  host-env: [SRT_*]

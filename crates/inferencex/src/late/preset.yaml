# Settings for SemiAnalysisAI/InferenceX in its late-2026 layout. A job runs the launch step of one of its two benchmark
# workflows. What the launcher left is stored as it is, and then processed and checked.
#
# ixbuild itself adds each job's recipe variant, shared blocks, setup scripts, acceptance curves and cluster facts.

# The workflow's own launch step takes the place of the line that starts `infx.launch`.
command: |
  if [[ $IS_MULTINODE == true ]]; then
    shape=p${PREFILL_NUM_WORKERS}x${PREFILL_TP}_d${DECODE_NUM_WORKERS}x${DECODE_TP}
  else
    shape=g$GPU_COUNT
  fi
  export RESULT_FILENAME_BASE=${EXP_NAME}_${PRECISION}_${FRAMEWORK}_${shape}_$RUNNER_NAME
  export RESULT_FILENAME=$RESULT_FILENAME_BASE PYTHONPATH=$GITHUB_WORKSPACE GITHUB_ENV=/dev/null
  export GITHUB_RUN_ID=${GITHUB_RUN_ID:-$$} GITHUB_RUN_ATTEMPT=${GITHUB_RUN_ATTEMPT:-1}
  python3 -m infx.launch cleanup
  python3 -m infx.launch run
  echo "$RESULT_FILENAME" >result-name.txt

cleanup: python3 -m infx.launch cleanup

# The launchers wait in silence for up to two hours: for a server to start, or for SWE-bench to be scored.
stall: 4h

outputs: ["${MODEL_PREFIX}_*.json", result-name.txt]
optional-outputs:
  [job_event.json, server.log, "srt-*.{log,txt,tar.gz}", multinode_server_logs.tar.gz, "gpu_metrics*", LOGS/power,
   "LOGS/*/results_*.json", power-producer-sha.txt]

process:
  command: |
    RESULT_FILENAME=$(<result-name.txt)
    export RESULT_FILENAME
    if [[ $IS_MULTINODE != true ]]; then
      python3 -m infx.results.fixed_sequence
    else
      if [[ -z $POWER_PRODUCER_SHA && -f power-producer-sha.txt ]]; then
        POWER_PRODUCER_SHA=$(<power-producer-sha.txt)
        export POWER_PRODUCER_SHA
      fi
      python3 -m infx.results.fixed_sequence --all
    fi
  outputs: ["agg_${MODEL_PREFIX}_*.json"]
  optional-outputs: ["power_validation_*.json", "result_processing_*.json"]

# The `python3` in `PATH` must have the packages that pyproject.toml lists.
env:
  INFERENCEX_LAUNCH_PYTHON: python3
  INFERENCEX_RESULTS_PYTHON: python3

inputs: [pyproject.toml, utils/srt-slurm]

# The launcher copies whole recipe folders, which would make every recipe count for every job.
observe: false

ignore: ["**/*.md", "**/test_*.py", infx/tests]

pass-env: [HF_TOKEN, MODAL_TOKEN_ID, MODAL_TOKEN_SECRET, GITHUB_ACTIONS, GITHUB_RUN_ID, GITHUB_RUN_ATTEMPT]

overrides:
  - when: { multinode: false }
    workflow-env: &workflow
      file: .github/workflows/benchmark-tmpl.yml
      step: infx.launch run
      run: true
      unhashed: [SALLOC_EXCLUDE, "*_TIME_LIMIT", "*_LOCK_TIMEOUT"]
  - when: { multinode: true }
    workflow-env: { <<: *workflow, file: .github/workflows/benchmark-multinode-tmpl.yml }
  - when: { scenario: agentic-coding }
    optional-outputs:
      [job_event.json, "srt-*.{log,txt,tar.gz}", multinode_server_logs.tar.gz, results, LOGS/agentic, LOGS/power,
       "!**/aiperf_artifacts/{inputs.json,profile_export_raw.jsonl}"]
    # The launch step itself checks a multi-node job's results.
    process:
      command: |
        if [[ $IS_MULTINODE != true && -f infx/results/agentic/validate_agentic_result.py ]]; then
          python3 -m infx.results.agentic.validate_agentic_result results/aiperf_artifacts \
            --failed-request-threshold "$AIPERF_FAILED_REQUEST_THRESHOLD"
        fi
  - when: { scenario: video-generation }
    optional-outputs: [job_event.json, "srt-*.{log,txt,tar.gz}", results, LOGS, "video*"]
    process: {}
  - when: { kind: eval }
    inputs: [infx/evals, "!infx/evals/{kimi,minimax,bfcl}*", "!infx/evals/thresholds.*", "!infx/evals/validate_scores.py"]
    outputs: ["results*.json"]
    optional-outputs:
      [job_event.json, "srt-*.{log,txt,tar.gz}", meta_env.json, "sample*.jsonl", "*_report.json", "*_results.jsonl",
       "*_artifacts.tar.gz", agent_preds.json, predictions.jsonl, "swebench_report_*.json", "*.traj*"]
    process:
      command: python3 -m infx.evals.validate_scores ${EVAL_CONC:+--expected-concs "$EVAL_CONC"}
      inputs: [infx/evals/thresholds.yaml]
  - when: { kind: eval, multinode: false }
    inputs: [benchmarks/single_node/srt_eval.sh]
  - when: { kind: eval, multinode: true }
    inputs: [benchmarks/multi_node/srt_eval.sh]

analysis:
  mounts: [/workspace, /infmax-workspace, "benchmarks/multi_node/srt-slurm-recipes/configs:/configs"]
  chosen:
    - benchmarks/*_node/{srt-slurm-recipes,srt_eval.sh,srt_fixed_sequence.sh}
    - benchmarks/srt_agentic.sh
    - configs/srt-recipes/{fixed-sequence-single,fixed-sequence-multi,agentic,video,telemetry-dcgm,telemetry-native}.yaml
    - runners/srt-slurm/{hooks,exporters}
    - infx/golden_al_distribution/*.yaml
    - infx/evals
    # The agentic client starts modules of this package by name, and none of these.
    - infx/results/{collect*,compare*,fixed_sequence.py,agentic/validate_agentic_result.py}
  not-read-whole:
    [., benchmarks, benchmarks/*_node, configs, configs/*-master.yaml, configs/runners.yaml, perf-changelog.yaml, docs,
     runners, runners/srt-slurm, utils, infx, infx/bench, infx/clusters, infx/datasets, infx/klaud, infx/launch,
     infx/matrix, infx/results, infx/srt_slurm, infx/workflows]

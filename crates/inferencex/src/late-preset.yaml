# Settings for SemiAnalysisAI/InferenceX in its late-2026 layout, whose launchers are the Python package `infx`.

command: |
  export RESULT_FILENAME=${EXP_NAME}_${RECIPE_FINGERPRINT:0:16}_$RUNNER_NAME
  python3 -m infx.launch run

outputs: ["${EXP_NAME}_*.json"]
optional-outputs: ["agg_*.json", server.log, "gpu_metrics*", multinode_server_logs.tar.gz]

# Python picks among the scripts by names that analysis cannot work out, so they all count.
inputs:
  - benchmarks/**/*.{sh,slurm}
  - benchmarks/*/srt-slurm-recipes/configs
  - runners
  - pyproject.toml
  - uv.lock

fields: [srt-recipe-dir, srt-recipe, eval-srt-recipe, power, cpu-power, num-nodes]

# The launchers copy whole recipe folders, which would make every recipe count for every job.
observe: false

pass-env: [HF_TOKEN, MODAL_TOKEN_ID, MODAL_TOKEN_SECRET, GITHUB_ACTIONS, GITHUB_RUN_ID, GITHUB_RUN_ATTEMPT]

overrides:
  - when: { multinode: false }
    inputs: ["benchmarks/single_node/srt-slurm-recipes/$SRT_RECIPE_DIR/$SRT_RECIPE"]
    workflow-env: { file: .github/workflows/benchmark-tmpl.yml, step: infx.launch, unhashed: [SALLOC_EXCLUDE] }
  - when: { multinode: true }
    inputs: ["benchmarks/multi_node/srt-slurm-recipes/$SRT_RECIPE_DIR/$SRT_RECIPE"]
    workflow-env: { file: .github/workflows/benchmark-multinode-tmpl.yml, step: infx.launch, unhashed: [SALLOC_EXCLUDE] }
  - when: { kind: eval }
    outputs: ["results*.json"]
    optional-outputs: [meta_env.json, "sample*.jsonl", server.log]
  - when: { kind: eval, multinode: false }
    inputs: ["benchmarks/single_node/srt-slurm-recipes/$SRT_RECIPE_DIR/$EVAL_SRT_RECIPE"]
  - when: { kind: eval, multinode: true }
    inputs: ["benchmarks/multi_node/srt-slurm-recipes/$SRT_RECIPE_DIR/$EVAL_SRT_RECIPE"]

analysis:
  mounts: [/workspace, /infmax-workspace]
  recipes: ["benchmarks/*/srt-slurm-recipes/**/*.yaml"]
  # The package also holds the sweep's generator, which names all of these.
  not-read-whole:
    - .
    - benchmarks
    - benchmarks/*_node
    - benchmarks/*_node/srt-slurm-recipes*
    - configs
    - configs/*-master.yaml
    - perf-changelog.yaml

env:
  SEED: "7"
  SALLOC_TIME_LIMIT: "60"
jobs:
  benchmark:
    steps:
      - run: '"$INFERENCEX_LAUNCH_PYTHON" -m infx.launch cleanup'
      - run: |
          # The launch step.
          RESULT_FILENAME=${RESULT_FILENAME_BASE}_recipe-${RECIPE_FINGERPRINT:0:8}
          echo "RESULT_FILENAME=$RESULT_FILENAME" >>"$GITHUB_ENV"
          export WARMUP=3
          "$INFERENCEX_LAUNCH_PYTHON" -m infx.launch run

# shellcheck shell=bash
# What the gzip benchmarks share. A job reaches only the functions and branches that it calls.

# Runs a command in $CONC streams at once, and writes their time and the corpus's two sizes to timing.txt.
measure() {
  local start end stream streams=()
  start=$(date +%s%N)
  for ((stream = 0; stream < CONC; stream++)); do
    "$@" >/dev/null &
    streams+=($!)
  done
  for stream in "${streams[@]}"; do
    wait "$stream"
  done
  end=$(date +%s%N)
  echo "$((end - start)) $(wc -c <corpus) $(wc -c <corpus.gz)" >timing.txt
}

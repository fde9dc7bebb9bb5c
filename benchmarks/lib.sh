# shellcheck shell=bash
# What the gzip benchmarks share. A job reaches only the functions and branches that it calls.

# Writes the same few megabytes of $CORPUS to `corpus` on every machine.
make_corpus() {
  case $CORPUS in
    text) seq -f 'request %.0f was served from the cache in the usual time' 80000 | tr 0-9 etaoinshrd ;;
    numbers) seq 1000000 7 4500000 ;;
    *) echo "unknown corpus: $CORPUS" >&2 && return 1 ;;
  esac >corpus
}

# Runs a command in $CONC streams at once, and writes their throughput in corpus bytes to result.json.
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

  local plain packed tenths
  plain=$(wc -c <corpus)
  packed=$(wc -c <corpus.gz)
  tenths=$((plain * CONC * 10000 / (end - start)))
  printf '{"mb_per_second": %d.%d, "compressed_bytes": %d}\n' $((tenths / 10)) $((tenths % 10)) "$packed" >result.json
}

# yaml-language-server: $schema=../docs/settings.schema.json
build: { command: bash benchmarks/corpus.sh, by: [corpus], outputs: [corpus] }
command: bash benchmarks/$BENCH.sh
outputs: [timing.txt]
process: { command: bash benchmarks/throughput.sh, outputs: [result.json] }

repeat: 5
metrics:
  mb_per_second: { better: higher, tolerance: 10% }
  compressed_bytes: { better: lower, tolerance: 0% }

# yaml-language-server: $schema=../docs/settings.schema.json
command: bash benchmarks/$BENCH.sh
outputs: [result.json]

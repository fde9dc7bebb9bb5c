# Bash that runs one job. The job's parameters are its environment.
command: bash benchmarks/$BENCH.sh
outputs: [result.json]

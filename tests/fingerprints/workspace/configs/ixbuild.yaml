command: bash jobs/$NAME.sh
outputs: [result.json, "out/*"]
optional-outputs: ["*.log", "!big.log"]
accept: test -s result.json
env: { RATIO: 0.80 }
pass-env: [HOST_VALUE]
slurm: { queued: [--constraint=big, --time=5] }
overrides:
  - { when: { key: yaml }, inputs: ["data/*", "!data/skipped.txt"], env: { MORE: 1 } }

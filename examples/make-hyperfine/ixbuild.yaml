build: { command: make -C src OPT=$OPT, by: [opt], outputs: [src/sort] }
command: hyperfine --shell=none --warmup 1 --runs 3 --export-json times.json "src/sort $COUNT"
outputs: [times.json]
keys:
  sort:
    matrix: { opt: [O0, O2], count: [4000, 40000] }

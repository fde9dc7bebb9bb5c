# gzip's throughput on this machine, by level and by the number of streams at once.

gzip-text:
  bench: compress
  corpus: text
  scenarios:
    matrix:
      - { level: [1, 3, 6, 9], conc: [1, 2] }

gzip-numbers:
  bench: compress
  corpus: numbers
  exclude: [{ level: [6, 9], conc: 2 }]
  scenarios:
    matrix:
      - { level: [1, 3, 6, 9], conc: [1, 2] }
      - { level: 0, conc: 1, skip: gzip has no level that only stores }

gunzip-text:
  bench: decompress
  corpus: text
  scenarios:
    matrix:
      - { level: 6, conc: [1, 2, 4] }

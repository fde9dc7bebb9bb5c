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
  scenarios:
    matrix:
      - { level: [1, 3, 6, 9], conc: [1, 2] }

gunzip-text:
  bench: decompress
  corpus: text
  scenarios:
    matrix:
      - { level: 6, conc: [1, 2, 4] }

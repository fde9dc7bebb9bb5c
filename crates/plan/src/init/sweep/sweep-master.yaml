compress:
  bench: compress
  scenarios:
    matrix:
      - { level: [1, 6, 9] }

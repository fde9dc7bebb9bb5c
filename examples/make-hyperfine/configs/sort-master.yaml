sort:
  exclude: [{ opt: O0, count: 400000 }]
  scenarios:
    matrix:
      - { opt: [O0, O2], count: [4000, 40000, 400000] }

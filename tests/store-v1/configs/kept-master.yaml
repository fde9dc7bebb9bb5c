kept:
  runner: lab
  scenarios:
    matrix:
      - { size: [1, 2] }

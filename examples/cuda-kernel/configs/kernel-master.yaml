transpose:
  gpus: 1
  scenarios:
    matrix:
      - { tile: [16, 32], size: [1024, 4096, 8192] }

build:
  command: make -C src TILE=$TILE
  by: [tile]
  outputs: [src/out/transpose]
  keep: [src/out]
command: src/out/transpose $SIZE >result.json
outputs: [result.json]
repeat: 3
stall: 5m
keys:
  transpose:
    gpus: 1
    matrix: { tile: [16, 32], size: [1024, 4096, 8192] }

small:
  model: small.gguf
  threads: 1
  # With a GPU build of llama.cpp, `gpus: 1` gives the server a device of its own.
  gpus: 0
  scenarios:
    matrix:
      - { isl: 64, osl: 32, conc: [1, 2, 3, 4, 6, 8, 10, 12] }

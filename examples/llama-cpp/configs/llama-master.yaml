small-q8-cpu-llamacpp:
  model: model.gguf
  model-prefix: small
  precision: q8
  framework: llama-cpp
  scenarios:
    fixed-seq-len:
      - isl: 64
        osl: 32
        search-space:
          - { tp: 1, conc-start: 1, conc-end: 4 }

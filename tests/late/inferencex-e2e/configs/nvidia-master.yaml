dense: &dense
  image: lab/engine:1
  model: lab/Dense
  model-prefix: dense
  runner: g1
  precision: fp8
  framework: sglang
  multinode: false
  srt-recipe-dir: dense
  scenarios:
    fixed-seq-len:
      - isl: 8192
        osl: 1024
        search-space:
          - { tp: 4, conc-list: [8, 32], srt-recipe: points.yaml }
          - { tp: 4, ep: 4, conc-list: [8], srt-recipe: points.yaml }

coder:
  <<: *dense
  model: lab/Coder
  model-prefix: kimik3
  runner: cluster:g1-east
  srt-recipe-dir: coder
  scenarios:
    agentic-coding:
      - dram-utilization: 0.5
        search-space:
          - { tp: 8, spec-decoding: mtp, kv-offloading: dram, kv-offload-backend: { name: tier }, conc-list: [4], srt-recipe: plain.yaml }
          - { tp: 8, spec-decoding: mtp, kv-offloading: none, conc-list: [4], srt-recipe: plain.yaml }

split:
  <<: *dense
  model-prefix: split
  runner: cluster:g1-east
  framework: routed
  multinode: true
  disagg: true
  kv-p2p-transfer: wire
  srt-recipe-dir: split
  scenarios:
    fixed-seq-len:
      - isl: 8192
        osl: 1024
        require-power: true
        search-space:
          - conc-list: [4, 16]
            power: true
            srt-recipe: roles.yaml:override_fast
            eval-srt-recipe: roles.yaml:override_exact
            prefill: { num-worker: 1, tp: 1, dwdp-size: 4, ep: 1, dp-attn: false, additional-settings: ["NOTE=two words"] }
            decode: { num-worker: 2, tp: 8, ep: 1, dp-attn: false }

whole:
  <<: *dense
  model-prefix: whole
  runner: cluster:g1-east
  multinode: true
  srt-recipe-dir: split
  scenarios:
    agentic-coding:
      - search-space:
          - { worker: { tp: 16, ep: 1, dp-attn: false }, num-nodes: 2, conc-list: [1, 2], srt-recipe: "roles.yaml:base" }

clips:
  <<: *dense
  model-prefix: clips
  runner: cluster:g1-east
  srt-recipe-dir: clips
  scenarios:
    video-generation:
      - { spec: short.yaml, set: all, search-space: [{ gpus: 2, conc-list: [1, 2], srt-recipe: server.yaml }] }

schema: 2
base:
  engine: sglang
  roles: { agg: { args: { tensor-parallel-size: 4, memory: 0.8 } } }
zip_override_plain:
  roles: { agg: { args: { chunk: [1024, 4096] } } }
  benchmark: { env: { CONC: ["8", "32"] } }
override_experts:
  roles: { agg: { args: { expert-parallel-size: 4, chunk: 512 } } }

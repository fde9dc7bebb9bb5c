schema: 2
base:
  roles: { prefill: { nodes: 1 }, decode: { nodes: 2 } }
override_fast:
  frontend: { placement: { node: dedicated } }
  roles: { decode: { args: { batch: 64 } } }
override_exact:
  roles: { decode: { args: { batch: 16 } } }

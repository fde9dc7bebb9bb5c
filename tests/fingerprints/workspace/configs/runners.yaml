labels:
  lab: [lab_0]
  queued: [node_0]
hardware:
  lab: { gpus-per-node: 8 }

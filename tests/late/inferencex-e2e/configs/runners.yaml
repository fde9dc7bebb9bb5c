labels:
  g1: [east-slurm_0, g1-west_0]
  cluster:g1-east: [east-slurm_0]
  cluster:g1-west: [g1-west_0]
clusters:
  g1-east:
    gpus-per-node: 8
    available-cpu-dram-mib: 1_000_000
    models:
      entries:
        Coder: { root: models, dir: coder-v1 }
        Other: { root: models, dir: other-v1 }
    slurm:
      account: team
      exclude: [broken]
      srt-slurm: &shared
        default-time-limit: "4:00:00"
        fabric: { rdma-device-ports: [mlx5_0:1, mlx5_1:1] }
  g1-west:
    gpus-per-node: 8
    slurm:
      srt-slurm:
        <<: *shared
        host-setup: { script: runners/srt-slurm/hooks/g1-west/setup.sh, timeout-s: 60 }

benchmark:
  type: custom
  command: bash /infmax-workspace/benchmarks/srt_agentic.sh

serve:
  command: bash benchmarks/serve.sh
  by: [model, threads]
  ready: curl --silent --fail --noproxy '*' 127.0.0.1:$PORT/health
  # The client turns the prompt cache off, so no point leaves anything that would flatter the next.
  reset: none
command: python3 benchmarks/client.py >result.json
outputs: [result.json]
stall: 10m
stop: { along: conc, when: median_ttft_ms > 2000 }
keys:
  small:
    model: small.gguf
    threads: 1
    # With a GPU build of llama.cpp, `gpus: 1` gives the server a device of its own.
    gpus: 0
    matrix: { isl: 64, osl: 32, conc: [1, 2, 3, 4, 6, 8, 10, 12] }

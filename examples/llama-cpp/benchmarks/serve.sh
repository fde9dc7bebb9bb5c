#!/usr/bin/env bash
# Serves $MODEL on loopback with $TP threads, and measures it at $CONC requests at once.
set -euo pipefail

if [[ ! -f $MODEL ]]; then
  echo "put a GGUF model at $MODEL" >&2
  exit 1
fi
port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')

# The server ends with the job.
llama-server --model "$MODEL" --host 127.0.0.1 --port "$port" --threads "$TP" --parallel "$CONC" \
  --ctx-size $((MAX_MODEL_LEN * CONC)) --offline --no-webui >server.log 2>&1 &
python3 benchmarks/client.py "$port" $! >agg_result.json

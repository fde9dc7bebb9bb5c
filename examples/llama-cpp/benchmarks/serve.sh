#!/usr/bin/env bash
# Serves ~/models/$MODEL on loopback, for up to 16 requests at once.
set -euo pipefail

exec llama-server --model "$HOME/models/$MODEL" --host 127.0.0.1 --port "$PORT" --threads "$THREADS" \
  --parallel 16 --ctx-size 4096 --offline --no-webui

#!/usr/bin/env bash
# Writes the same few megabytes of $CORPUS to `corpus` on every machine.
set -euo pipefail

case $CORPUS in
  text) seq -f 'request %.0f was served from the cache in the usual time' 40000 | tr 0-9 etaoinshrd ;;
  numbers) seq 1000000 7 2750000 ;;
  *) echo "unknown corpus: $CORPUS" >&2 && exit 1 ;;
esac >corpus

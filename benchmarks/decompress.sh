#!/usr/bin/env bash
set -euo pipefail
source benchmarks/lib.sh

gzip "-$LEVEL" --keep corpus
measure gzip --decompress --stdout corpus.gz

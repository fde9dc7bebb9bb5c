#!/usr/bin/env bash
# Turns one timing into throughput, in corpus bytes.
set -euo pipefail

read -r nanoseconds plain packed <timing.txt
tenths=$((plain * CONC * 10000 / nanoseconds))
printf '{"mb_per_second": %d.%d, "compressed_bytes": %d}\n' $((tenths / 10)) $((tenths % 10)) "$packed" >result.json

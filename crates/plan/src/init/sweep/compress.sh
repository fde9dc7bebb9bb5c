#!/usr/bin/env bash
# Times gzip at $LEVEL on a list of numbers.
set -euo pipefail

seq 300000 >input
start=$(date +%s%N)
bytes=$(gzip "-$LEVEL" <input | wc -c)
end=$(date +%s%N)
echo "{\"milliseconds\": $(((end - start) / 1000000)), \"bytes\": $bytes}" >result.json

#!/bin/bash
# Runs after a point. It fails unless the point's server is still up, and copies that server's log and reads to the point.
# shellcheck disable=SC2154  # The data sets the variables whose names start with ix_.
#@DATA@

# The log of the server's start, and of this point.
trap '{ head -c "$ix_ready_at" "$ix_server/log"; tail -c "+$((ix_point_at + 1))" "$ix_server/log"; } >"$ix_point/server.log"' EXIT

ix_is_alive() { kill -0 "$(<"$ix_server/pid")" 2>/dev/null; }

cd "$ix_workspace" || exit
# A server may need a moment to answer after a heavy load.
until ix_is_alive && timeout 60 bash -e -o pipefail -c "$ix_ready" >/dev/null 2>&1; do
  ix_is_alive && ((SECONDS < 60)) || exit
  sleep 0.1
done
if [[ -e $ix_server/observing ]]; then
  : >"$ix_server/request"
  while [[ -e $ix_server/request ]]; do
    ix_is_alive || exit
    sleep 0.01
  done
  cp "$ix_server/findings.json" "$ix_point/server-findings.json"
fi
ix_is_alive

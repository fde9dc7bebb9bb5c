#!/bin/bash
# Starts a server, and writes its port to the file `ready` once it answers. ixbuild puts its data in place of the line below.
# shellcheck disable=SC2154  # The data sets the variables whose names start with ix_.
#@DATA@

ix_is_taken() { (: <"/dev/tcp/127.0.0.1/$PORT") 2>/dev/null; }

# On a Slurm node, ixbuild could not choose the port beforehand.
if [[ -z ${PORT-} ]]; then
  while PORT=$((20000 + RANDOM % 10000)) && ix_is_taken; do :; done
  export PORT
elif ix_is_taken; then
  echo "ixbuild: something already listens on port $PORT, and the jobs would measure that"
  exit 1
fi
echo $$ >"$ix_server/pid"
(
  until ix_said=$(timeout $((ix_timeout > 0 ? ix_timeout + 1 : 0)) bash -e -o pipefail -c "$ix_ready" 2>&1); do
    if (($? == 126 || $? == 127)); then
      echo "ixbuild: \`ready\` cannot be run: $ix_said"
    elif ((ix_timeout > 0 && SECONDS > ix_timeout)); then
      echo "ixbuild: \`ready\` did not succeed within --timeout: $ix_said"
    else
      sleep 0.1
      continue
    fi
    kill $$
    exit
  done
  echo "$PORT" >"$ix_server/ready"
) &
exec bash -e -o pipefail -c "$ix_command"

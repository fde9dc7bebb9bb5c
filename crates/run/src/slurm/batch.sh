#!/bin/bash
# Runs one attempt at a job on a Slurm node. ixbuild puts the attempt's data in place of the line below.
# Secrets are not among it: they arrive in the environment, and are masked before the log is written.
# shellcheck disable=SC2154  # The data sets the variables whose names start with ix_.
#@DATA@

# If the answer to a submission was lost, Slurm may hold the attempt twice. Only the first to start runs it.
mkdir "$ix_folder/started" || exit

ix_cancelled=false
trap 'ix_cancelled=true; [[ -z $ix_child ]] || kill -TERM -- "-$ix_child" 2>/dev/null' TERM INT HUP

ix_mask() {
  trap '' TERM INT HUP
  LC_ALL=C exec awk '
    BEGIN { count = split(ENVIRON["IXBUILD_MASKED"], secrets, "\n") }
    {
      for (each = 1; each <= count; each++) {
        rest = $0; $0 = ""
        while (at = index(rest, secrets[each])) {
          $0 = $0 substr(rest, 1, at - 1) "***"
          rest = substr(rest, at + length(secrets[each]))
        }
        $0 = $0 rest
      }
      print; fflush()
    }'
}
if [[ -n $IXBUILD_MASKED ]]; then
  exec > >(ix_mask >"$ix_folder/log") 2>&1
  ix_masker=$!
else
  exec >"$ix_folder/log" 2>&1
fi

ix_machine=${SLURMD_NODENAME:-$HOSTNAME}
ix_runner=$ix_machine
if [[ -n $ix_family && " ${ix_nodes[*]} " != *" $ix_machine "* ]]; then
  ix_runner=${ix_family}_$SLURM_JOB_ID
fi

# Ends a process group once the job's log and files have been the same for ten looks. A server that answers may be idle.
ix_watch() {
  local seen last quiet=0
  while sleep "$ix_stall_tenth" && [[ ! -e $ix_folder/ready ]]; do
    seen=$(find "$ix_folder/log" "$ix_workspace" -type f -printf '%s %T@\n' | cksum)
    if [[ $seen != "$last" ]]; then
      last=$seen quiet=0
    elif ((++quiet == 10)); then
      : >"$ix_folder/stalled"
      kill -TERM -- "-$1"
      return
    fi
  done
}

# In a server's allocation: runs each job whose folder ixbuild names in the file `next`. Ends the allocation once the file
# `heartbeat` has not changed for two minutes, since the run is then gone.
ix_run_points() {
  local point pid beat last heard=$SECONDS
  trap '[[ -z $pid ]] || kill -TERM "$pid"; wait; exit' TERM
  while sleep 0.1; do
    if [[ -e $ix_folder/next ]]; then
      point=$(<"$ix_folder/next")
      rm "$ix_folder/next"
      bash "$point/batch.sh" &
      pid=$!
    fi
    if [[ -n $pid && -e $point/cancel && -e $point/log ]]; then
      kill -TERM "$pid"
      pid=
    fi
    read -r beat <"$ix_folder/heartbeat"
    [[ $beat == "$last" ]] || last=$beat heard=$SECONDS
    ((SECONDS - heard < 120)) || kill -TERM $$
  done
}

# Runs some bash in a process group of its own, with the job's environment and no other, and ends the group.
# Any arguments after the time limit are a program to run it through.
ix_step() {
  local code watcher grace=5
  [[ $ix_is_server == false ]] || grace=30
  (
    for ix_name in $(compgen -e); do
      case $ix_name in
        SLURM_JWT) [[ " ${ix_passed[*]} " == *" SLURM_JWT "* ]] || export -n SLURM_JWT ;;
        SLURM_* | SLURMD_* | CUDA_VISIBLE_DEVICES | ROCR_VISIBLE_DEVICES | HIP_VISIBLE_DEVICES | GPU_DEVICE_ORDINAL) ;;
        *) [[ " ${ix_passed[*]} " == *" $ix_name "* ]] || export -n "${ix_name?}" ;;
      esac
    done
    cd "$ix_workspace" || exit 127
    exec timeout --kill-after="$grace" "$2" env "RUNNER_NAME=$ix_runner" "${ix_env[@]}" "${@:3}" bash -e -o pipefail -c "$1" </dev/null
  ) &
  ix_child=$!
  if [[ -n $ix_stall_tenth && $1 != "$ix_cleanup" && $1 != "$ix_handover" ]]; then
    ix_watch "$ix_child" >/dev/null 2>&1 &
    watcher=$!
  fi
  while wait "$ix_child"; code=$?; kill -0 "$ix_child" 2>/dev/null; do :; done
  [[ -z $watcher ]] || kill "$watcher" 2>/dev/null
  if kill -TERM -- "-$ix_child" 2>/dev/null; then
    for _ in $(seq "${grace}0"); do
      kill -0 -- "-$ix_child" 2>/dev/null || break
      sleep 0.1
    done
    kill -KILL -- "-$ix_child" 2>/dev/null
  fi
  ix_child=
  return "$code"
}

# Sets a variable to the milliseconds since the node started, which no change of its clock affects.
ix_now() {
  local seconds
  read -r seconds _ </proc/uptime
  printf -v "$1" %d $((10#${seconds/./}0))
}

ix_work_dir_missing=false
[[ -d $ix_workspace ]] || ix_work_dir_missing=true
ix_observer=()
if [[ -e $ix_folder/orders && $ix_folder != *=* ]] && "$ix_folder/ixbuild" observe-job 2>/dev/null; then
  ix_observer=("$ix_folder/ixbuild" observe-job "$ix_folder")
fi
if [[ $ix_is_server == true ]]; then
  ix_run_points >/dev/null 2>&1 &
  ix_points=$!
fi
ix_code=0 ix_reset_failed=false ix_server_failed=false ix_stalled=false
if [[ -n $ix_reset ]]; then
  ix_step "$ix_reset" "$ix_timeout" || ix_code=$? ix_reset_failed=true
fi
ix_now ix_started
if [[ $ix_code == 0 && $ix_cancelled == false ]]; then
  ix_step "$ix_command" "$ix_timeout" "${ix_observer[@]}"
  ix_code=$?
fi
ix_now ix_ended
if [[ -n $ix_points ]]; then
  kill -TERM "$ix_points"
  wait "$ix_points"
fi
if [[ -n $ix_handover && $ix_cancelled == false ]]; then
  ix_step "$ix_handover" 600 || ix_server_failed=true
fi
ix_elapsed=$((ix_ended - ix_started))
ix_timed_out=false ix_refused=false
if ((ix_code != 0 && ix_timeout > 0 && ix_elapsed + 10 >= ix_timeout * 1000)); then
  ix_timed_out=true
fi
if ((ix_code == 0)) && [[ -n $ix_accept && $ix_cancelled == false ]]; then
  ix_step "$ix_accept" "$ix_timeout" || ix_code=$? ix_refused=true
fi
ix_interrupted=$ix_cancelled
[[ ! -e $ix_folder/stalled ]] || ix_stalled=true

# `cleanup` or `git clean` may well delete what the job wrote.
ix_files() { find "$ix_workspace" -type f -printf '%p %s %T@\n' | sort; }
ix_spoiled=false ix_at_risk=
if ! { cp -al "$ix_workspace" "$ix_folder/kept.partial" && mv "$ix_folder/kept.partial" "$ix_folder/kept"; }; then
  ix_at_risk=$(ix_files)
elif [[ -n $ix_cleanup ]]; then
  # A hard link would show what `cleanup` writes into an output, so `cleanup` gets a copy.
  for ix_glob in "${ix_outputs[@]}"; do
    (
      cd "$ix_workspace" || exit
      find . -xtype f \( -path "$ix_glob" -o -path "$ix_glob/*" \) -exec realpath -z --relative-base=. {} + |
        grep -zv ^/ | sort -zu |
        (cd "$ix_folder/kept" && xargs -0r cp -p --parents --remove-destination -t "$ix_workspace" --)
    )
  done
fi
if [[ -n $ix_cleanup ]]; then
  ix_step "$ix_cleanup" 600 || echo "ixbuild: \`cleanup\` failed with exit $?"
  if ((ix_code == 0)) && [[ -n $ix_at_risk && -n $(comm -23 <(echo "$ix_at_risk") <(ix_files)) ]]; then
    ix_spoiled=true
  fi
fi

exec >/dev/null 2>&1
for _ in {1..100}; do
  kill -0 "$ix_masker" || break
  sleep 0.05
done
# It is written over the spaces that ixbuild left there, which needs no room on a full disk.
{
  printf '{"code": %d, "refused": %s, "timed-out": %s, ' "$ix_code" "$ix_refused" "$ix_timed_out"
  printf '"cancelled": %s, "spoiled": %s, "homeless": %s, ' "$ix_interrupted" "$ix_spoiled" "$ix_work_dir_missing"
  printf '"reset-failed": %s, "server-failed": %s, "stalled": %s, ' "$ix_reset_failed" "$ix_server_failed" "$ix_stalled"
  printf '"seconds": %de-3, "machine": "%s"}\n' "$ix_elapsed" "$ix_machine"
} 1<>"$ix_folder/status.partial"
mv "$ix_folder/status.partial" "$ix_folder/status.json"
exit "$ix_code"

#!/usr/bin/env bash
# Usage: with-servers.sh COMMAND...
# Runs a command with an S3 server, an OCI registry and a three-node Slurm cluster on loopback.
set -euo pipefail

state=$(mktemp -d /tmp/ixbuild.XXXX)
chmod 755 "$state"
servers=()
trap 'kill -KILL "${servers[@]}"; sleep 1; rm -rf "$state"' EXIT

serve() {
  "${@:2}" >"$state/$1.log" 2>&1 &
  servers+=($!)
  disown
}

await() {
  local deadline=$((SECONDS + 60))
  while ((SECONDS < deadline)); do
    if "${@:2}" >/dev/null 2>&1; then return; fi
    sleep 0.1
  done
  echo "$1 did not start:" >&2
  tail "$state/$1.log" >&2
  return 1
}

start_s3() {
  mkdir "$state/s3"
  jq -n '{identities: [{name: "test", actions: ["Admin", "Read", "Write", "List"],
    credentials: [{accessKey: "dummy", secretKey: "dummy-secret"}]}]}' >"$state/s3.json"
  serve s3 weed server -dir="$state/s3" -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.peers=none -master.telemetry=false \
    -master.port=21333 -master.volumeSizeLimitMB=64 -volume.port=21080 -volume.max=100 \
    -filer.port=21888 -filer.localSocket="$state/filer.sock" \
    -s3 -s3.port=21833 -s3.port.iceberg=0 -s3.config="$state/s3.json" -s3.localSocket="$state/s3.sock"
  export TEST_S3=http://127.0.0.1:21833
  await s3 curl --fail --aws-sigv4 aws:amz:us-east-1:s3 --user dummy:dummy-secret --request PUT \
    --header 'x-amz-content-sha256: UNSIGNED-PAYLOAD' "$TEST_S3/results"
}

start_registry() {
  export TEST_REGISTRY=127.0.0.1:21500
  jq -n --arg folder "$state/registry" \
    '{version: "0.1", http: {addr: env.TEST_REGISTRY}, storage: {filesystem: {rootdirectory: $folder}}}' >"$state/registry.yml"
  serve registry docker-registry serve "$state/registry.yml"
  await registry curl --fail "http://$TEST_REGISTRY/v2/"
}

nodes_are_idle() {
  [[ $(sinfo --noheader --partition all --states idle --format %D) == 3 ]]
}

start_slurm() {
  local host node
  host=$(hostname --short)
  # Slurm binds to the address of the host's name.
  if [[ $(getent ahostsv4 "$(hostname)") != 127.* ]]; then
    echo "the host's name must resolve to loopback" >&2
    return 1
  fi
  mungekey --create --keyfile "$state/munge.key"
  serve munge munged --foreground --origin 127.0.0.1 --key-file "$state/munge.key" --socket "$state/munge.sock" \
    --pid-file "$state/munge.pid" --seed-file "$state/munge.seed"
  await munge test -S "$state/munge.sock"

  export SLURM_CONF=$state/slurm.conf
  mkdir "$state"/{controller,a1,a2,b1}
  cat >"$SLURM_CONF" <<CONF
ClusterName=ixbuild
SlurmUser=root
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=21817
SlurmctldPidFile=$state/slurmctld.pid
StateSaveLocation=$state/controller
SlurmdPidFile=$state/%n.pid
SlurmdSpoolDir=$state/%n
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket=$state/munge.sock
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,sched_min_interval=0,batch_sched_delay=0
SlurmdParameters=config_overrides
KillWait=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=a1 NodeHostname=$host NodeAddr=127.0.0.1 CPUs=4 Port=21821 Features=alpha
NodeName=a2 NodeHostname=$host NodeAddr=127.0.0.1 CPUs=4 Port=21822 Features=alpha
NodeName=b1 NodeHostname=$host NodeAddr=127.0.0.1 CPUs=4 Port=21823 Features=beta
PartitionName=all Nodes=a1,a2,b1 Default=YES
PartitionName=urgent Nodes=b1 PriorityTier=2
CONF
  # A test shuts the controller down, and it then comes back.
  serve controller bash -c 'while sleep 1; do setpriv --pdeathsig KILL slurmctld -D; done'
  await controller sinfo
  for node in a1 a2 b1; do
    serve "$node" slurmd -D -N "$node"
  done
  await a1 nodes_are_idle
}

start_s3
start_registry
start_slurm
"$@"

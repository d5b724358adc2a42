#!/usr/bin/env bash
# Proves the Slurm path against a real single-node Slurm, in namespaces of its own: only loopback,
# a host name of its own, and every daemon ends with this script. As root, with rlref[slurm] and
#   apt-get install slurmctld slurmd slurm-client munge iproute2
# Usage: benchmarks/slurm_requeue.sh [requeue] [preempt] [timeout] [cancel] [interrupt]
set -euo pipefail

if [[ ${IN_NAMESPACES:-} != 1 ]]; then
  IN_NAMESPACES=1 exec unshare --net --uts --mount --pid --fork --kill-child --mount-proc "$0" "$@"
fi
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
cd "$work"
echo "Working in $work"
ip link set lo up
ip address add 127.0.0.2/8 dev lo # to getaddrinfo, 127.0.0.1 alone means that there is no IPv4
hostname localhost
[[ $(ip -o link | wc -l) == $(ip -o link | grep -c -E 'lo:|DOWN') ]]

mkdir state spool
chmod 755 .
mungekey --create --keyfile "$work/munge.key"
munged --force --key-file "$work/munge.key" --socket "$work/munge.socket" \
  --pid-file "$work/munge.pid" --log-file "$work/munge.log" --seed-file "$work/munge.seed"
export SLURM_CONF=$work/slurm.conf
cat >"$SLURM_CONF" <<END
ClusterName=proof
SlurmctldHost=localhost(127.0.0.1)
AuthInfo=socket=$work/munge.socket,cred_expire=10
SlurmUser=root
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
SlurmctldLogFile=$work/slurmctld.log
SlurmdLogFile=$work/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000
PartitionName=low Nodes=ALL Default=YES PriorityTier=1 GraceTime=60
PartitionName=high Nodes=ALL PriorityTier=2
END
echo CgroupPlugin=cgroup/v1 >cgroup.conf # unused, but v2's plugin would ask systemd for a scope
slurmctld
slurmd

await() { # SECONDS COMMAND...
  local deadline=$((SECONDS + $1))
  shift
  until "$@" 2>/dev/null; do
    ((SECONDS < deadline)) || { echo "FAILED: gave up waiting for: $*"; exit 1; }
    sleep 1
  done
}
node_is_idle() { [[ $(sinfo --noheader --partition=low --format=%t) == idle ]]; }
is_holding() { compgen -G 'holding-*' >/dev/null; }
said() { grep -q "$1" sweep.log; }
expect() { "$@" || { echo "FAILED: $*"; cat sweep.log; exit 1; }; }
await 60 node_is_idle
slurmd --version

# This env crawls from step 60 on, until the file `go` exists, so a signal always finds it training.
export PYTHONPATH=$root WANDB_MODE=offline
train=(python "$root/train.py" -m agent=dqn env.id=tests.app.sweep_toys:Cued env.kwargs.fault=hold
  env.num_envs=1 total_steps=2000 storage.warmup_steps=20 storage.steps_per_update=10 seed=1
  eval.every_steps=0 wandb.mode=disabled threads=1 compile=false)
touch go
"${train[@]}" experiment=unbroken >unbroken.log

submit() {
  rm -f go holding-*
  echo "== $1"
  "${train[@]}" hydra/launcher=slurm experiment="$1" "${@:2}" >sweep.log 2>&1 &
  sweep=$!
  await 180 is_holding
  job=$(squeue --noheader --states=RUNNING --format=%i)
}
ends_with() {
  local status=0
  wait "$sweep" || status=$?
  grep '^Job [0-9]' sweep.log
  expect test "$status" = "$1"
}
ends_as_if_unbroken() {
  await 240 said "was pre-empted"
  touch go
  ends_with 0
  expect grep -q 'Restarts=1' <(scontrol show job "$job")
  python - runs/unbroken/*/ runs/"$1"/*/ <<'END'
import json, sys
from safetensors.numpy import load_file

unbroken, requeued = (load_file(f"{folder}policy.safetensors") for folder in sys.argv[1:])
step = json.load(open(f"{sys.argv[2]}summary.json"))["resumed_from_step"]
assert step > 0 and unbroken.keys() == requeued.keys()
assert all((unbroken[name] == requeued[name]).all() for name in unbroken), "the weights differ"
print(f"OK: restarted once, resumed from step {step}, all {len(unbroken)} tensors equal")
END
}

cases=("$@")
((${#cases[@]})) || cases=(requeue preempt timeout cancel interrupt)
for name in "${cases[@]}"; do
  case $name in
  requeue) # by an administrator, or a pre-emption with no grace time
    submit requeue
    scontrol requeue "$job"
    ends_as_if_unbroken requeue
    ;;
  preempt) # by a job of a higher partition, with a grace time
    submit preempt
    sbatch --quiet --partition=high --cpus-per-task=2 --wrap 'sleep 3'
    ends_as_if_unbroken preempt
    ;;
  timeout)
    submit timeout hydra.launcher.timeout_min=3 hydra.launcher.signal_delay_s=90
    ends_as_if_unbroken timeout
    ;;
  cancel) # must save, and must not come back
    submit cancel
    scancel "$job"
    ends_with 1
    expect grep -q '"status": "interrupted"' runs/cancel/*/summary.json
    expect test -z "$(squeue --noheader)"
    echo "OK: saved, and stayed cancelled"
    ;;
  interrupt) # the node has room for one job, so the second is waiting
    submit interrupt seed=1,2
    kill -INT "$sweep"
    ends_with 130
    expect said "1 interrupted, 1 not started"
    expect test -z "$(squeue --noheader)"
    echo "OK: the running job saved, and the waiting one left the queue"
    ;;
  *) echo "There is no case '$name'."; exit 2 ;;
  esac
done

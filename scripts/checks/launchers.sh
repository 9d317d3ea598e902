#!/usr/bin/env bash
# Runs collbench under real Ray Train, Lightning Fabric, Slurm, SageMaker's toolkit, Intel MPI and torchrun.
# Everything runs on test hosts with no route out. Needs Debian, root and scripts/peers/install;
# the launchers themselves are installed on first use.
#
#   scripts/check launchers BINARY [ray] [lightning] [slurm] [sagemaker] [intel] [torchrun]
set -euo pipefail

scripts=$(dirname "$(realpath "$0")")/..
files=$scripts/../tests/fixtures/launch
# shellcheck source=scripts/peers/env
source "$scripts/peers/env"
binary=$(realpath "${1:?usage: scripts/check launchers BINARY [LAUNCHER...]}")
shift
(($#)) || set -- ray lightning slurm sagemaker intel torchrun

venv=$COLLBENCH_PEERS/launchers
if [[ $* =~ ray|lightning|sagemaker && ! -e $venv/complete ]]; then
  "$COLLBENCH_PYTHON" -m venv --system-site-packages "$venv"
  "$venv/bin/pip" install -q 'ray[train]' lightning-fabric sagemaker-training
  touch "$venv/complete"
fi
if [[ $* =~ slurm ]] && ! command -v slurmd >/dev/null; then
  apt-get install -y -qq --no-install-recommends slurmctld slurmd slurm-client >/dev/null
fi

work=$(mktemp -d)
net=launchers$$
daemons=()
clean_up() {
  if ((${#daemons[@]})); then kill "${daemons[@]}" || true; fi
  wait
  "$scripts/peers/test-hosts" down "$net"
  rm -rf "$work"
}
trap clean_up EXIT
"$scripts/peers/test-hosts" up "$net" 3
measure=("$binary" --backend gloo --collective all_reduce --iters 10 --json "$work/report.json")

# A process namespace ends whatever the launcher leaves behind.
on() {
  "$scripts/peers/test-hosts" on "$net-$1" unshare --pid --fork --mount-proc --kill-child timeout -s KILL 300 "${@:2}"
}

expect() {
  "$COLLBENCH_PYTHON" - "$work/report.json" "$@" <<'END'
import json, sys
report = json.load(open(sys.argv[1]))
hosts = {rank["host"] for rank in report["ranks"]}
found = [report["launcher"], str(report["world_size"]), str(len(hosts))]
assert found == sys.argv[2:], found
assert report["status"] == "complete" and report["results"][0]["validated"], report["fault"]
print("ok: {}, {} ranks, {} host(s)".format(*found))
END
  rm "$work/report.json"
}

# Runs a command, which may fail, and requires the text among its messages.
says() {
  "${@:2}" >"$work/messages" 2>&1 || true
  grep -F -m 1 -e "$1" "$work/messages" || { cat "$work/messages" && false; }
}

check_ray() {
  on 0 env RAY_USAGE_STATS_ENABLED=0 "$venv/bin/python" "$files/under_ray.py" "$work" "${measure[@]}" ||
    { tail -n 8 "$work"/session_latest/logs/{raylet.*,*agent.log} && false; }
  expect ray 4 1
}

check_lightning() {
  on 0 "$venv/bin/python" "$files/under_lightning.py" "${measure[@]}"
  expect lightning 2 1
}

check_slurm() {
  export SLURM_CONF=$work/slurm.conf
  printf '%s\n' ClusterName=check "SlurmctldHost=$net-0" SlurmUser=root AuthType=auth/none CredType=cred/none \
    ProctrackType=proctrack/linuxproc TaskPlugin=task/none MpiDefault=none ReturnToService=2 \
    SlurmdParameters=config_overrides "StateSaveLocation=$work" "SlurmdSpoolDir=$work/spool-%n" \
    "SlurmctldPidFile=$work/controller.pid" "SlurmdPidFile=$work/%n.pid" "NodeName=$net-[0-2] CPUs=4" \
    "PartitionName=all Nodes=ALL Default=YES" >"$SLURM_CONF"
  echo CgroupPlugin=cgroup/v1 >"$work/cgroup.conf"
  "$scripts/peers/test-hosts" on "$net-0" slurmctld -D >"$work/controller.log" 2>&1 &
  daemons+=($!)
  for node in 0 1 2; do
    "$scripts/peers/test-hosts" on "$net-$node" slurmd -D >"$work/node$node.log" 2>&1 &
    daemons+=($!)
  done
  on 0 srun -N 1 -n 4 "${measure[@]}" || { cat "$work"/*.log && false; }
  expect slurm 4 1
  on 2 srun -N 2 -n 4 "${measure[@]}"
  expect slurm 4 2
  on 2 srun -N 2 --ntasks-per-node 1 "${measure[@]}" --ranks-per-task 3
  expect slurm 6 2
  says "asks for 2 ranks, but slurm started 2, 1 on" on 2 srun -N 2 --ntasks-per-node 1 "${measure[@]}" --ranks 2
  says "SLURM_PROCID is 1" on 2 env RANK=0 WORLD_SIZE=2 "MASTER_ADDR=$net-0" srun -N 2 "$binary" --timeout 2s
  says "no PMI or PMIx variable" on 2 srun -N 2 --mpi=none "$binary" --backend mpi --timeout 5s
  check_slurm_recipes
}

check_slurm_recipes() {
  local recipes=$scripts/../examples/cluster
  mkdir "$work/bin" && ln -s "$binary" "$work/bin/collbench"
  local sbatch=(on 0 env "PATH=$work/bin:$PATH" LARGEST=64K sbatch --wait --chdir "$work" --output job.log)
  "${sbatch[@]}" -N 2 "$recipes/sweep.sbatch"
  grep -q '<svg' "$work"/collbench-*.html
  mv "$work"/collbench-*.json "$work/report.json"
  expect slurm 2 2
  DIAGNOSE='--inject-delay 1:20ms' "${sbatch[@]}" -N 3 "$recipes/preflight.sbatch" touch started || true
  [ ! -e "$work/started" ]
  grep -e "--exclude=$net-1\$" "$work/job.log"
  # These hosts share their CPUs, so only a gross fault may count.
  DIAGNOSE='--link-factor 10 --matmul-factor 10' "${sbatch[@]}" -N 3 "$recipes/preflight.sbatch" touch started
  [ -e "$work/started" ]
  echo "ok: the pre-flight check starts the job only on a healthy allocation"
}

# This is the layout of a Kubernetes MPIJob: mpiexec's host has no rank, and the hosts share no home.
check_intel() {
  printf '#!/bin/sh\nexec "%s" ssh "$@"\n' "$scripts/peers/test-hosts" >"$work/ssh"
  chmod +x "$work/ssh"
  for backends in gloo gloo,mpi; do
    on 0 env HOME=/nonexistent I_MPI_FABRICS=ofi FI_PROVIDER=tcp "$COLLBENCH_PEERS/intel-mpi/bin/mpiexec.hydra" \
      -bootstrap ssh -bootstrap-exec "$work/ssh" -hosts "$net-2,$net-1" -ppn 2 -n 4 \
      "${measure[@]/#gloo/$backends}" --size 64
    expect hydra 4 2
  done
}

# The first host's worker fails once. Only that host's agent counts the restart that both then make.
check_torchrun() {
  local jobs=()
  # shellcheck disable=SC2016
  local worker='[ -e "$0" ] || { [ "$RANK" = 0 ] && sleep 2 && touch "$0" && exit 1; exec sleep 60; }; exec "$@"'
  for node in 0 1; do
    on "$node" "$COLLBENCH_PYTHON" -m torch.distributed.run --no-python --nnodes 2 --max-restarts 1 \
      --rdzv-backend c10d --rdzv-id check --rdzv-endpoint "$net-0:29400" \
      sh -c "$worker" "$work/failed" "${measure[@]}" &
    jobs+=($!)
  done
  for job in "${jobs[@]}"; do wait "$job"; done
  expect torchrun 2 2
}

check_sagemaker() {
  local toolkit=("$venv/bin/python" "$files/under_sagemaker.py" "$work") names=("$net-0" "$net-1" "$net-2") jobs=()
  on 0 "${toolkit[@]}" variables | diff - "$files/sagemaker.env"
  for node in 0 1 2; do
    on "$node" "${toolkit[@]}" run "${names[@]}" "${measure[@]}" &
    jobs+=($!)
  done
  for job in "${jobs[@]}"; do wait "$job"; done
  expect sagemaker 4 2
}

for launcher in "$@"; do
  case $launcher in
    ray) check_ray ;;
    lightning) check_lightning ;;
    slurm) check_slurm ;;
    sagemaker) check_sagemaker ;;
    intel) check_intel ;;
    torchrun) check_torchrun ;;
    *) echo "scripts/check launchers: unknown launcher $launcher" >&2 && exit 2 ;;
  esac
done

#!/usr/bin/env bash
# Checks the allocation, and starts your job on it only if no host, link or GPU is suspect.
#
#   sbatch --nodes 16 --ntasks-per-node 8 --gpus-per-node 8 preflight.sbatch srun python train.py
#
# DIAGNOSE holds more flags of `collbench diagnose`, as in DIAGNOSE='--link-rate 400Gbit/s'.
#
#SBATCH --exclusive
set -euo pipefail

name=preflight-$SLURM_JOB_ID
read -ra flags <<<"${DIAGNOSE:-}"
if srun collbench diagnose --json "$name.json" --exclude-file "$name.exclude" "${flags[@]}"; then
  exec "$@"
fi

echo "The job was not started, because the pre-flight check failed. Its report is $name.json." >&2
# The file is empty when no one host is to blame, as when every link is slow.
if grep -qs . "$name.exclude"; then
  echo "Submit it again with --exclude=$(<"$name.exclude")" >&2
fi
exit 1

#!/usr/bin/env bash
# Sweeps three collectives over the allocation, and saves a report and a page of plots.
#
#   sbatch --nodes 2 --ntasks-per-node 8 --gpus-per-node 8 sweep.sbatch [MORE FLAGS OF collbench]
#
#SBATCH --job-name=collbench
#SBATCH --exclusive
#SBATCH --time=00:20:00
set -euo pipefail

report=collbench-$SLURM_JOB_ID
srun collbench --collective all_reduce,all_gather,all_to_all -b 1K -e "${LARGEST:-1G}" -f 4 --iters auto \
  --json "$report.json" "$@"
collbench show "$report.json" --format html >"$report.html"

#!/usr/bin/env bash
#SBATCH --job-name=tami-dask
#SBATCH --cpus-per-task=1
#SBATCH --mem=2G
#SBATCH --time=12:00:00
#SBATCH --output=tami-dask-%j.log

# sbatch deploy/slurm/job.sbatch JOB.toml [options of run.py]
set -euo pipefail

# Messages quote the data.
[ ! -f /dev/stdout ] || chmod go= /dev/stdout

# Slurm runs a copy of this file, so its own path does not lead to the clone.
clone=${TAMI_DASK_CLONE:-$PWD}
if [ ! -e "$clone/deploy/slurm/run.py" ]; then
  echo "Call sbatch in the clone of tami-dask, or set TAMI_DASK_CLONE to it." >&2
  exit 2
fi
exec python "$clone/deploy/slurm/run.py" "$@"

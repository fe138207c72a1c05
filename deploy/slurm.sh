#!/usr/bin/env bash
#SBATCH --job-name=daskcluster
#SBATCH --ntasks=8
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=2G
#SBATCH --time=01:00:00
#
# One worker a task, and the scheduler and the command on the first node, over TLS. See docs/deployment.md.
#
#   DASK_CONFIG=$HOME/dask-tls sbatch deploy/slurm.sh kmeans points.zarr -k 8 --out result.zarr
#
# Submit from a folder that every node shares. INTERFACE picks a network, such as ib0.
set -euo pipefail
: "${DASK_CONFIG:?set DASK_CONFIG to a folder that make-tls.sh made}"
: "${1:?give the arguments of a daskcluster command}"

scheduler_file=$PWD/.dask-scheduler-$SLURM_JOB_ID.json
member=(--scheduler-file "$scheduler_file" --protocol tls --dashboard-address 127.0.0.1:0)
if [[ -n ${INTERFACE:-} ]]; then
    member+=(--interface "$INTERFACE")
fi
# The scheduler and the command take no task of their own, so the workers leave them a fifth of the memory.
memory=$((SLURM_CPUS_PER_TASK * ${SLURM_MEM_PER_CPU:?use --mem-per-cpu} * 4 / 5))MiB

stop() {
    # shellcheck disable=SC2046
    kill $(jobs -p) 2>/dev/null || true
    wait
    rm -f "$scheduler_file"
}
trap stop EXIT

dask scheduler "${member[@]}" --port 0 &
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" dask worker "${member[@]}" --no-dashboard \
    --nthreads "$SLURM_CPUS_PER_TASK" --memory-limit "$memory" --death-timeout 120 \
    --local-directory "${TMPDIR:-/tmp}" &

daskcluster "$@" --scheduler-file "$scheduler_file" --wait 300

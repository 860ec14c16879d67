#!/usr/bin/env bash
# Submit a labelfactory command as a Slurm array, and a last job that decides and exports:
#   deploy/slurm.sh 8 expand /shared/line3 --templates /shared/crops --out /shared/runs/line3
# TASK_OPTIONS are sbatch's options for each task of the array.
set -euo pipefail
tasks=$1
shift
command=$(printf '%q ' "$(command -v labelfactory)" "$@")
read -ra options <<<"${TASK_OPTIONS---gpus=1 --cpus-per-task=8 --mem=24G}"

# With exec, Slurm's SIGTERM reaches labelfactory itself.
array=$(printf '#!/bin/bash\nexec %s --shard "$SLURM_ARRAY_TASK_ID/%d"\n' "$command" "$tasks" |
    sbatch --parsable --job-name labelfactory --array "1-$tasks" "${options[@]}")
# It runs however the tasks ended, and looks at whatever they left.
printf '#!/bin/bash\nexec %s\n' "$command" |
    sbatch --job-name labelfactory-finish --dependency "afterany:${array%%;*}" "${options[@]}"

#!/usr/bin/env bash
# Usage: benchmarks/gpu.sh MINUTES [KEY=VALUE]...
#
# Makes the most of a GPU for that long: the CUDA tests, the benchmark, then the most telling
# full-length cells. Stop it at any time; the same command goes on from there. Settings such as
# data_dir=/scratch/data apply to the cells. PYTHON names the interpreter, which needs pytest,
# pytest-xdist and hypothesis, but not Snakemake.
set -euo pipefail
[[ ${1:-} =~ ^[1-9][0-9]*$ ]] || { sed -n '2,7s/^# \?//p' "$0" >&2; exit 2; }
deadline=$((SECONDS + 60 * $1 - 30)) # The rest is for a checkpoint and the tables.
shift
python=${PYTHON:-python3}
cd "$(dirname "$0")/.."
export OMP_NUM_THREADS=1 PYTHONUNBUFFERED=1

SECTIONS=(cross_device screening attacks population cross_silo lora)
SLICES=( # A study and a slice of it, by how much they tell.
    "cifar10-authors grid=first"
    "xmam grid=backdoors defense=fedavg,xmam"
    "xmam grid=adaptive,baseline,slous,green_cars,projections,shrinking defense=fedavg,xmam"
    "cifar10-authors attack=min_sum"
    "xmam grid=unattacked,backdoors,adaptive"
    "cifar10-authors"
    "xmam"
)

card=$("$python" -c 'import re, sys, torch
torch.cuda.is_available() or sys.exit("PyTorch sees no GPU.")
print(re.sub(r"\W+", "-", torch.cuda.get_device_name().lower()))')
out=benchmarks/measured/$card
# Tests and timings hold for one state of the code.
code=$(find fl tests -name '*.py' -print0 | LC_ALL=C sort -z | xargs -0 cat | sha256sum)
[ "$(cat "$out/code.txt" 2>/dev/null)" = "$code" ] || rm -f "$out"/{tests.txt,bench-*.json}
mkdir -p "$out"
echo "$code" >"$out/code.txt"
scratch=$(mktemp -d)
child='' failed='' studies=()

over() { ((SECONDS >= deadline)); }
trap 'rm -rf "$scratch"' EXIT
trap 'deadline=0; [ -z "$child" ] || kill -INT "$child" 2>/dev/null || true' INT TERM

# Run Python until it ends or the time is up. A cell saves a checkpoint when it is interrupted.
in_time() {
    local status=0
    ! over || return 124
    timeout -s INT -k 60 $((deadline - SECONDS)) "$python" "$@" &
    child=$!
    until wait "$child" && status=0 || { status=$? && ! kill -0 "$child" 2>/dev/null; }; do :; done
    child=''
    return $status
}

if [ ! -e "$out/tests.txt" ]; then
    # The summary holds no path of this machine, so it can be committed.
    if in_time -m pytest -q -p tests.gpu.plugin -n auto --maxprocesses 8 --dist worksteal \
        tests/gpu tests/engine tests/models tests/defenses/test_properties.py >"$scratch/tests"; then
        tail -n 1 "$scratch/tests" | tee "$out/tests.txt"
    elif ! over; then
        cat "$scratch/tests"
        echo "The CUDA tests fail on this card, so nothing was timed or trained." >&2
        exit 1
    fi
fi

for section in "${SECTIONS[@]}"; do
    [ ! -e "$out/bench-$section.json" ] || continue
    if in_time -m fl bench device=cuda --only "$section" --repeats 3 --out "$scratch/bench"; then
        mv "$scratch/bench" "$out/bench-$section.json"
    else
        over || failed+=" $section"
    fi
done

for slice in "${SLICES[@]}"; do
    read -r study only <<<"$slice"
    # shellcheck disable=SC2086
    if in_time -m fl plan "config/studies/$study.yaml" "$@" ${only:+--only ${only// / --only }} \
        >"$scratch/folders"; then
        [[ " ${studies[*]} " = *" $study "* ]] || studies+=("$study")
        mapfile -t folders <"$scratch/folders"
        ((${#folders[@]} == 0)) || in_time -m fl train --gpus 1 "${folders[@]}" && continue
    fi
    over || failed+=" [$slice]"
done

for step in report bundle; do
    ((${#studies[@]} == 0)) || "$python" -m fl "$step" "${studies[@]}" >/dev/null
done
! over || echo "Stopped. The same command goes on from here."
echo "To keep what is finished: git add $out results"
[ -z "$failed" ] || { echo "These failed:$failed" >&2; exit 1; }

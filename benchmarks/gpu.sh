#!/usr/bin/env bash
# All that is measured on a GPU, in under ten minutes: the tests and memory, speed beside NVIDIA's
# code, and pets at 128 px for the time that is left. Runs, pictures and logs go to runs/gpu.
#
# Usage, with the environment active: benchmarks/gpu.sh STYLEGAN3_CHECKOUT PICTURES [PART...]
# The parts are tests, speed and pets. LIMIT=SECONDS gives the pets more time.
set -uo pipefail
peer=${1:?Give a working checkout of NVlabs/stylegan3.} pictures=${2:?Give a folder of pets.}
parts=${*:3} limit=${LIMIT:-570} here=$(dirname "$0") out=runs/gpu status=0 started=()
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-2}  # Many processes share the cores.

wanted() { [[ -z $parts || " $parts " = *" $1 "* ]]; }
left() { echo $((SECONDS < limit ? limit - SECONDS : 1)); }
start() { "$@" & started+=($!); }
finish() {
    for job in "${started[@]}"; do wait "$job" || status=1; done
    started=()
    echo "== $1: done at $SECONDS s"
}

# `fit` saves when it is told to stop, so the time limit is a good way to end.
fit_for() {
    timeout "$1" python -m polymorph fit --config pets.yaml --config pets-128.yaml \
        --data.root "$out/data" --trainer.devices 1 "${@:2}" || [ $? = 124 ]
}

# Half of the time goes to the parent, and the last 45 seconds to pictures and figures.
pets() {
    local run=$out/$1
    rm -rf "$run/aligned" "$run/samples"  # The parent continues, so its children start again.
    {
        fit_for $(($(left) / 2 + 1)) "${@:2}" --kimg 0 --out "$run/parent" &&
            fit_for $(($(left) > 45 ? $(left) - 45 : 1)) "${@:2}" \
                --parent "$run/parent/parent.safetensors" --out "$run/aligned" &&
            python -m polymorph sample "$run/aligned" "$run/samples" --seeds 0-7 --truncation 0.7 &&
            timeout "$(left)" python -m polymorph test "$run/aligned" --json "$run/figures.json"
    } >"$run.log" 2>&1
    local result=$?
    echo "== $1, from $run.log" && tail -n 25 "$run.log"
    return $result
}

# First, side by side, all that is not timed.
mkdir -p $out
if wanted tests; then
    start timeout "$(left)" python "$here/memory.py"
    start timeout "$(left)" python -m pytest -q -n 6 -m gpu --disable-warnings "$here/../tests/gpu"
fi
if wanted speed; then  # This builds the peer's kernels, and fills torch.compile's cache.
    for work in training sampling; do
        start timeout "$(left)" python "$here/peer.py" "$peer" $work --compile --rounds 1 \
            >"$out/warm-up-$work.log" 2>&1
    done
fi
if wanted pets && [ ! -d $out/data ]; then
    start python -m polymorph prepare "$pictures" $out/data --size 128
fi
finish "Tests, memory and preparations"

if wanted speed; then
    start timeout "$(left)" python "$here/peer.py" "$peer" training sampling --compile
    finish Speed
fi

if wanted pets; then  # One run leaves the GPU waiting for Python, so two share it.
    start pets residual
    start pets pretrained --config pretrained-discriminator.yaml
    finish Pets
fi
exit $status

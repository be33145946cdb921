#!/usr/bin/env bash
# All that is measured on a GPU, in under ten minutes: the tests and memory, speed beside NVIDIA's
# code, and pets at 128 px for the time that is left. The run, pictures and logs go to runs/gpu.
#
# Usage, with the environment active: benchmarks/gpu.sh STYLEGAN3_CHECKOUT PICTURES [PART...]
# The parts are tests, speed and pets. LIMIT=SECONDS gives the pets more time.
set -uo pipefail
peer=${1:?Give a working checkout of NVlabs/stylegan3.} pictures=${2:?Give a folder of pets.}
parts=${*:3} limit=${LIMIT:-570} here=$(dirname "$0") out=runs/gpu status=0 started=() first=200
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-2}  # Many processes share the cores.

wanted() { [[ -z $parts || " $parts " = *" $1 "* ]]; }
left() { echo $((SECONDS < limit ? limit - SECONDS : 1)); }
start() { "$@" & started+=($!); }
finish() {
    for job in "${started[@]}"; do wait "$job" || status=1; done
    started=()
    echo "== $1: done at $SECONDS s"
}

# The run goes on until it has had so many seconds in all. A GPU takes a larger batch in its stride.
pets() {
    python -m polymorph fit --config photos.yaml --config photos-128.yaml --data.root "$pictures" \
        --data.batch_size 32 --model.lr_kimg 8 --checkpoint-kimg 50 --trainer.devices 1 \
        --minutes "$(($1 * 100 / 60))e-2" --out $out/pets &&
        python -m polymorph sample $out/pets "$out/samples-$1" --seeds 0-7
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
if wanted pets; then
    rm -rf $out/pets $out/samples-*
    start pets $first
fi
finish "Tests, memory and the first training"

if wanted speed; then
    start timeout "$(left)" python "$here/peer.py" "$peer" training sampling --compile
    finish Speed
fi

if wanted pets && (($(left) > 60)); then
    start pets $((first + $(left) - 15))
    finish Pets
fi
exit $status

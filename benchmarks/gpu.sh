#!/usr/bin/env bash
# All that is measured on a GPU, in under ten minutes: the tests, memory, speed beside NVIDIA's
# code, and pets at 128 px for the time that is left.
#
# Usage, with the environment active: benchmarks/gpu.sh STYLEGAN3_CHECKOUT PICTURES
set -uo pipefail
peer=${1:?Give a working checkout of NVlabs/stylegan3.} pictures=${2:?Give a folder of pets.}
here=$(dirname "$0") status=0

left() { echo $((SECONDS < 570 ? 570 - SECONDS : 1)); }

python "$here/memory.py" &
python -m pytest -q -n 8 -m gpu --disable-warnings "$here/../tests/gpu" || status=1
wait $! || status=1
timeout "$(left)" python "$here/peer.py" "$peer" training sampling --compile || status=1

fit=(python -m polymorph fit --config pets.yaml --config pets-128.yaml --data.root "$pictures")
timeout "$(left)" "${fit[@]}" --trainer.devices 1
[ $? = 124 ] || status=1  # The time limit is how it should end.
echo "To go on training: ${fit[*]}"
exit $status

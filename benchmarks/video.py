"""The peak memory of writing and translating video, at one length and at ten times that."""

import os
import subprocess
import sys
import tempfile


def peak_mb(*words):
    process = subprocess.Popen(
        [sys.executable, "-m", "polymorph", *words], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_maxrss / 1e3


for frames in (100, 1000):
    with tempfile.TemporaryDirectory() as folder:
        walk, out = f"{folder}/walk.mp4", f"{folder}/out.mp4"
        drawn = peak_mb("interpolate", "footwear", walk, "--steps", str(frames // 2))
        translated = peak_mb("translate", "footwear", walk, out, "--to", "boot", "--paste")
    print(f"{frames} frames: interpolate {drawn:.0f} MB, translate {translated:.0f} MB")

"""Time and peak memory of `prepare`, and of reading shards, at two sizes ten times apart."""

import resource
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from polymorph.data.batches import batches
from polymorph.data.dataset import Dataset
from polymorph.data.prepare import prepare


def write_pictures(folder, count, size):
    """Smooth colour with grain, which compresses about as a photograph does."""
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True)
    for i in range(count):  # All differ, or the search for near copies would have nothing to do.
        smooth = Image.fromarray(rng.integers(240, size=(12, 12, 3), dtype=np.uint8))
        grain = rng.integers(16, size=(size, size, 3), dtype=np.uint8)
        Image.fromarray(smooth.resize((size, size)) + grain).save(folder / f"{i}.jpg", quality=95)


def measure(work, folder, size):
    start = time.perf_counter()
    if work == "prepare":
        prepare(f"{folder}/src", f"{folder}/data", int(size))
        result = f"{time.perf_counter() - start:.1f} s"
    else:
        for _ in islice(batches(Dataset(f"{folder}/data"), 50, workers=1), 40):
            pass
        result = f"{2000 / (time.perf_counter() - start):.0f} images/s on one worker"
    print(f"{result}, peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


def in_a_new_process(*words):
    output = subprocess.run(
        [sys.executable, __file__, *words], check=True, capture_output=True, text=True
    )
    return output.stdout.splitlines()[-1]


if sys.argv[1:]:
    measure(*sys.argv[1:])
else:
    for work, size, counts in (("prepare", 64, (5_000, 50_000)), ("read", 256, (300, 3_000))):
        for count in counts:
            with tempfile.TemporaryDirectory() as folder:
                write_pictures(Path(folder, "src", "a"), count, size)
                result = in_a_new_process("prepare", folder, str(size))
                result = in_a_new_process("read", folder, str(size)) if work == "read" else result
                print(f"{work}, {count:,} images at {size} px: {result}", flush=True)

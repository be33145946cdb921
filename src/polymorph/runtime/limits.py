"""The most that can be asked for at once. Each is far above real use, and is checked first."""

from polymorph.errors import PolymorphError

SEEDS = 1_000_000
SAMPLES = 1_000_000
FRAMES = 10_000
COLUMNS = 1_000  # Of a strip or a blend.
SHEET_PIXELS = 160_000_000
OPTIMISER_STEPS = 100_000
BATCH_SIZE = 65_536
FEATURE_SIZE = 2048
KEYPOINTS = 255
MARKED_SAMPLES = 1_000


def check(what: str, asked: int, limit: int) -> None:
    if asked > limit:
        raise PolymorphError(f"{what}: the limit is {limit:,}, not {asked:,}.")

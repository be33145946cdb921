"""Writing samples to a folder."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor

from polymorph import sheets
from polymorph.apps.morphing import Reshape, reshaped
from polymorph.models.generator import Generator
from polymorph.models.samples import Samples
from polymorph.progress import track

GRID_COLUMNS = 16

Named = tuple[Sequence[str], Tensor]  # Latents, with the file name of each.


def seeded_latents(
    gan: Generator, seeds: Sequence[int], truncation: float = 1.0
) -> Iterator[Named]:
    """The `w` of `seeds`, a batch at a time, with progress."""
    starts = range(0, len(seeds), gan.batch_size)
    for start in track(starts, "Drawing", len(starts)):
        batch = seeds[start : start + gan.batch_size]
        with torch.no_grad():
            w = gan.map(gan.latents(batch), truncation)
        yield [str(seed) for seed in batch], w


def write_samples(
    gan: Generator,
    out: str | Path,
    seeds: Sequence[int] = range(8),
    truncation: float = 1.0,
    reshape: Reshape | None = None,
) -> Path:
    """Write `<domain>/<seed>.png`, and return `grid.png`, which shows the first 16 seeds."""
    return write_latents(gan, out, seeded_latents(gan, seeds, truncation), reshape)


def write_latents(
    gan: Generator, out: str | Path, batches: Iterator[Named], reshape: Reshape | None = None
) -> Path:
    out = Path(out)
    shown: list[Samples] = []
    for names, w in batches:
        samples = reshaped(gan, w, reshape or Reshape())
        for domain, images in samples.images.items():
            for name, image in zip(names, images, strict=True):
                sheets.save_result(sheets.to_picture(image), out / domain / f"{name}.png")
        if sum(len(each.w) for each in shown) < GRID_COLUMNS:
            shown.append(samples)
    rows = {d: torch.cat([each.images[d] for each in shown])[:GRID_COLUMNS] for d in gan.domains}
    sheets.save(sheets.grid(rows), out / "grid.png")
    return out / "grid.png"

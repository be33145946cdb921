"""A user's pictures as batches for a model, each with the name that its results take."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path, PurePosixPath

import torch
from torch import Tensor

from polymorph.checkpoints.model_file import Model
from polymorph.data.convert import Converted, Converter, in_parallel
from polymorph.data.sources import Source, list_sources
from polymorph.errors import PolymorphError
from polymorph.images import Crop, UnreadablePictureError, with_channels
from polymorph.progress import log, track
from polymorph.sheets import from_bytes, to_pixels


@dataclass(frozen=True)
class Inputs:
    """Pictures of one size: images `(B, C, H, W)`, and uint8 conditioning planes `(B, P, H, W)`."""

    names: list[str]
    images: Tensor
    planes: Tensor

    @staticmethod
    def stack(names: Sequence[str], results: Sequence[Converted], channels: int) -> "Inputs":
        pictures = ([with_channels(r.picture, channels), *r.planes] for r in results)
        pixels = torch.stack([torch.cat([to_pixels(p) for p in each]) for each in pictures])
        return Inputs(list(names), from_bytes(pixels[:, :channels]), pixels[:, channels:])


def result_names(names: Sequence[str]) -> list[str]:
    """Paths without their extension, except where two would then clash on some file system."""
    stems = [name.removesuffix(PurePosixPath(name).suffix) for name in names]
    clashes = Counter(stem.casefold() for stem in stems)
    return [
        n if clashes[stem.casefold()] > 1 else stem for n, stem in zip(names, stems, strict=True)
    ]


def count_pictures(place: str | Path) -> int:
    with ExitStack() as stack:
        return len(list_sources(place, stack))


def read_references(place: str | Path, model: Model, most: int, out: Path) -> Iterator[Inputs]:
    """The first `most` style references, cut as the model's training pictures were.

    A reference may well be a cat, or a close-up, so none is skipped for lack of a face.
    """
    crop: Crop = "centre" if model.crop == "none" else model.crop
    converter = Converter(model.resolution, crop, faces_only=False)
    return read_inputs(place, converter, model.channels, min(16, model.batch_size), out, most)


def read_inputs(
    place: str | Path,
    converter: Converter,
    channels: int,
    batch_size: int,
    out: Path | None = None,
    most: int | None = None,
) -> Iterator[Inputs]:
    """Batches from one picture, a folder or a zip, leaving out earlier results under `out`."""
    with ExitStack() as stack:
        root = Path(place).expanduser().resolve()
        sources = list_sources(place, stack)
        if out is not None and root in out.resolve().parents:
            inside = out.resolve().relative_to(root).as_posix() + "/"
            sources = [source for source in sources if not source.picture.name.startswith(inside)]
        if not sources:
            raise PolymorphError(f"There are no pictures in {place}.")
        read_any = False
        for _, alike in groupby(
            _convert(sources[:most], converter), key=lambda pair: pair[1].picture.size
        ):
            while batch := list(islice(alike, batch_size)):
                read_any = True
                yield Inputs.stack(*zip(*batch, strict=True), channels)  # type: ignore[call-arg,arg-type]
        if not read_any:
            raise PolymorphError(f"None of the pictures in {place} could be used.")


def _convert(sources: Sequence[Source], converter: Converter) -> Iterator[tuple[str, Converted]]:
    def work(source: Source) -> list[Converted] | UnreadablePictureError:
        try:
            return converter.read(source)
        except UnreadablePictureError as error:
            return error

    names = result_names([source.picture.name for source in sources])
    outcomes = track(in_parallel(work, sources), "Pictures", len(sources))
    taken: set[str] = set()
    for outcome, source, name in zip(outcomes, sources, names, strict=True):
        if isinstance(outcome, UnreadablePictureError):
            log.warning(f"Skipped {source.picture.name}: {outcome}.")
            continue
        for number, result in enumerate(outcome, start=1):
            unique = name if len(outcome) == 1 else f"{name}-face{number}"
            while unique.casefold() in taken:
                unique += "_"
            taken.add(unique.casefold())
            if converter.conditioner and (empty := converter.conditioner.empty(result.planes)):
                log.warning(f"{source.picture.name}: nothing was found by {', '.join(empty)}.")
            yield unique, result


def check_apart(src: str | Path, out: Path, domains: Sequence[str]) -> None:
    """Results must not land on the pictures that they come from."""
    source = Path(src).expanduser().resolve()
    for folder in ((out / domain).resolve() for domain in domains):
        if source == out.resolve() or folder == source or folder in source.parents:
            raise PolymorphError(f"Results in {out} could overwrite {src}. Choose another OUT.")

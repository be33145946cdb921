"""`prepare`: from any source of pictures to a dataset, in a given folder or in the cache."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Literal

from filelock import FileLock

from polymorph.architecture import check_resolution
from polymorph.conditioning.conditioner import Conditioner
from polymorph.conditioning.extractor import Extractor
from polymorph.data import builtin, sources
from polymorph.data.convert import Converter
from polymorph.data.dataset import Dataset
from polymorph.data.manifest import (
    is_prepared,
)
from polymorph.data.sources import Collection
from polymorph.data.writer import DatasetWriter
from polymorph.errors import PolymorphError
from polymorph.files import cache_folder
from polymorph.images import Crop


def prepare(
    src: str | Path | Mapping[str, str | Path],
    out: str | Path,
    size: int = 256,
    *,
    holdouts: Mapping[str, str | Path] | None = None,
    channels: Literal[1, 3] | None = None,
    crop: Crop = "centre",
    conditioning: Sequence[str | Extractor] = (),
    device: str = "auto",
) -> Dataset:
    """Make a dataset in `out` from a tree of domains, or from a place for each domain.

    It is grey if all its pictures are, unless `channels` says otherwise.
    """
    with ExitStack() as stack:
        if isinstance(src, Mapping):
            collection = sources.from_places(src, holdouts or {}, stack)
        else:
            collection = _collect(src, stack)
        converter = _converter(collection, size, crop, conditioning, device)
        DatasetWriter(collection.select(), converter, channels).write(Path(out))
    return Dataset(out)


def prepared(
    root: str | Path,
    size: int,
    *,
    domains: Sequence[str] | None = None,
    channels: Literal[1, 3] | None = None,
    crop: Crop = "centre",
    conditioning: Sequence[str] = (),
) -> Path:
    """The folder of the dataset at `root`. Plain pictures are first prepared into the cache."""
    if is_prepared(Path(root).expanduser()):
        return Path(root).expanduser()
    with ExitStack() as stack:
        collection = _collect(root, stack)
        collection = collection.select(None if collection.origin else domains)
        key = repr((collection.fingerprint(), size, channels, crop, list(conditioning)))
        out = cache_folder() / "datasets" / hashlib.sha256(key.encode()).hexdigest()[:16]
        out.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(out.with_suffix(".lock")):
            if not is_prepared(out):
                converter = _converter(collection, size, crop, conditioning, "auto")
                DatasetWriter(collection, converter, channels).write(out)
    return out


def _collect(src: str | Path, stack: ExitStack) -> Collection:
    if str(src).startswith(builtin.PREFIX):
        return builtin.collection(str(src).removeprefix(builtin.PREFIX))
    if is_prepared(Path(src)):
        raise PolymorphError(f"{src} is already prepared. Give it to fit as --data.root.")
    return sources.from_tree(src, stack)


def _converter(
    collection: Collection, size: int, crop: Crop, names: Sequence[str | Extractor], device: str
) -> Converter:
    check_resolution(size)
    conditioner = Conditioner.from_names(names, collection.classes, device) if names else None
    if crop == "face" and conditioner and conditioner.own_maps:
        raise PolymorphError("Your own maps cannot follow --align face. Align the pictures first.")
    return Converter(size, crop, conditioner)

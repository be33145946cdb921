"""A file of inverted pictures' latents, for reuse by `translate` and `edit`."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from polymorph.apps.edits import latent_space
from polymorph.apps.sampling import Named
from polymorph.errors import PolymorphError
from polymorph.files import replacing
from polymorph.models.generator import Generator
from polymorph.records import parse_record
from polymorph.sheets import to_bytes

FORMAT = 1


@dataclass(frozen=True)
class Inverted:
    """Which picture a latent is of."""

    name: str
    domain: str
    pixels: str  # A hash, so that a picture that has changed is inverted again.

    def __post_init__(self) -> None:
        if Path(self.name).anchor or ".." in Path(self.name).parts:
            raise PolymorphError(f"The name {self.name!r} points outside its folder.")


@dataclass(frozen=True)
class _Header:
    latent_space: str
    pictures: list[Inverted]


Latents = dict[Inverted, Tensor]  # Styles `(num_ws, w_dim)`.


def pixel_hash(image: Tensor) -> str:
    return hashlib.sha256(to_bytes(image).cpu().numpy().tobytes()).hexdigest()[:16]


def save_latents(gan: Generator, latents: Latents, path: Path) -> None:
    header = {"format": FORMAT, **asdict(_Header(latent_space(gan), list(latents)))}
    tensors = {"ws": torch.stack(list(latents.values())).cpu()}
    with replacing(path) as partial:
        partial.write_bytes(save(tensors, {"polymorph": json.dumps(header)}))


def load_latents(gan: Generator, path: str | Path) -> Latents:
    try:
        with safe_open(path, "pt") as file:
            ws, text = file.get_tensor("ws"), (file.metadata() or {}).get("polymorph", "")
    except (SafetensorError, OSError) as error:
        raise PolymorphError(f"{path} is not a latents file of translate: {error}") from error
    header = parse_record(_Header, text, FORMAT, Path(path))
    expected = (len(header.pictures), gan.num_ws, gan.w_dim)
    if header.latent_space != latent_space(gan) or ws.shape != expected or not len(ws):
        raise PolymorphError(f"The latents in {path} belong to another model.")
    return dict(zip(header.pictures, ws.to(gan.core.constant), strict=True))


def in_batches(latents: Latents, size: int) -> Iterator[Named]:
    pictures = list(latents)
    for start in range(0, len(pictures), size):
        batch = pictures[start : start + size]
        yield [picture.name for picture in batch], torch.stack([latents[p] for p in batch])

"""Conditioning for any subject: where its parts are, by DINOv2."""

import hashlib
import re
from collections.abc import Sequence

import torch
from einops import rearrange
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from polymorph.conditioning.extractor import Extractor, Map, Size
from polymorph.conditioning.maps import SCORE_STEPS
from polymorph.config.architecture import DINOV2_WIDTH, Directions, Plane
from polymorph.errors import PolymorphError
from polymorph.images.sheets import from_bytes, to_pixels
from polymorph.nets.backbones import dinov2
from polymorph.runtime.hardware import pick_device
from polymorph.runtime.progress import track

PLANES, GRID = 8, 8
MOST_PLANES, LARGEST_GRID = 32, 32
FITTED_ON = 256  # Pictures, over all domains.


class Layout(Extractor):
    """DINOv2's patches along a few directions. `dial` is `PLANESxGRID`.

    Its `directions` are a model's or a dataset's, or else `fit` finds them.
    """

    def __init__(self, dial: str | None, device: str = "auto", directions: Directions = ()) -> None:
        numbers = re.fullmatch(r"(\d{1,3})(?:x(\d{1,3}))?", dial or str(PLANES))
        planes, self.grid = (int(numbers[1]), int(numbers[2] or GRID)) if numbers else (0, 0)
        if not (1 <= planes <= MOST_PLANES and 2 <= self.grid <= LARGEST_GRID):
            raise PolymorphError(
                f"A layout is given as layout=PLANESxGRID, with 1 to {MOST_PLANES} planes and a "
                f"grid of 2 to {LARGEST_GRID}, not as layout={dial}."
            )
        self.name, self.planes = f"layout={planes}x{self.grid}", (Plane("scores"),) * planes
        self.directions, self.device = directions, pick_device(device)
        dinov2.load_reader()

    def __repr__(self) -> str:
        """Part of a cached dataset's key."""
        return f"{self.name} {hashlib.sha256(repr(self.directions).encode()).hexdigest()[:12]}"

    def __call__(self, picture: Image.Image, size: Size) -> list[Map]:
        if not self.directions:
            raise PolymorphError("A layout's directions are fitted when a dataset is prepared.")
        seen = self._patches(picture.resize(size, Image.Resampling.LANCZOS))
        scores = rearrange(seen @ torch.tensor(self.directions).T, "h w p -> 1 p h w")
        planes = F.interpolate(scores, size[::-1], mode="bilinear")[0] * SCORE_STEPS + 128
        return list(planes.round().clamp(0, 255).byte().numpy())

    def fit(self, domains: Sequence[Sequence[Image.Image]]) -> None:
        """The directions along which the patches of *every* domain vary, mirrored or not.

        A harmonic mean is small wherever one domain's variance is, so what only one domain has,
        and would give it away, is left out.
        """
        covariances = torch.stack([self._covariance(pictures) for pictures in domains])
        pooled = covariances.mean(dim=0)
        ridge = (0.01 * pooled.diagonal().mean() + 1e-6) * torch.eye(DINOV2_WIDTH)
        _, axes = torch.linalg.eigh(torch.linalg.inv(covariances + ridge).sum(dim=0))
        axes = axes[:, : len(self.planes)].T
        axes = axes * axes.gather(1, axes.abs().argmax(dim=1, keepdim=True)).sign()
        deviations = (axes @ (pooled + ridge) * axes).sum(dim=1, keepdim=True).sqrt()
        self.directions = tuple(map(tuple, (axes / deviations).round(decimals=5).tolist()))

    def _covariance(self, pictures: Sequence[Image.Image]) -> Tensor:
        def symmetric(picture: Image.Image) -> Tensor:
            mirrored = self._patches(picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT))
            return (self._patches(picture) + mirrored.flip(1)).flatten(0, 1).double() / 2

        rows = torch.cat([symmetric(each) for each in track(pictures, "Fitting the layout")])
        return rows.T @ rows / len(rows)

    def _patches(self, picture: Image.Image) -> Tensor:
        """`(rows, columns, 384)`, less what the whole picture shares, which is its style."""
        image = from_bytes(to_pixels(picture))[None].to(self.device)
        patches = dinov2.patches(image, self.grid)[0].cpu()
        return (patches - patches.mean(dim=0)).view(*dinov2.cells(image, self.grid), -1)

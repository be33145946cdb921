"""Aligned samples, which show as a picture in a notebook."""

import io
from dataclasses import dataclass

import torch
from PIL import Image
from torch import Tensor

from polymorph.images import sheets


@dataclass
class Samples:
    """The same scenes in every domain: images `(B, C, H, W)`, morph maps `(B, 2, h, w)`, `w`."""

    images: dict[str, Tensor]
    morphs: dict[str, Tensor]
    w: Tensor

    def grid(self) -> Image.Image:
        """A row for each domain, and a column for each scene."""
        return sheets.grid(self.images)

    def morph_grid(self) -> Image.Image:
        """The same, with each morph map drawn as a deformed grid."""
        return sheets.grid(
            {
                domain: list(map(sheets.morph_picture, images, self.morphs[domain]))
                for domain, images in self.images.items()
            }
        )

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.grid().save(buffer, "PNG")
        return buffer.getvalue()

    def __repr__(self) -> str:
        return f"Samples({len(self.w)} scenes in {', '.join(self.images)})"


torch.export.register_dataclass(Samples, serialized_type_name="polymorph.Samples")

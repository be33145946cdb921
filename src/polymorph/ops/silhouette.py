"""The silhouette of an object on a plain background."""

import torch
from kornia.morphology import closing
from torch import Tensor
from torch.nn import functional as F

THRESHOLD = 0.2  # A tenth of the range from black to white.


def _border(images: Tensor) -> Tensor:
    return torch.cat([images[..., 0], images[..., -1], images[..., 0, :], images[..., -1, :]], 2)


def silhouette(images: Tensor) -> Tensor:
    """Where `(B, C, H, W)` differs from its border's colour, with one-pixel gaps closed."""
    background = _border(images).median(dim=2).values[:, :, None, None]
    inside = ((images - background).abs().amax(dim=1, keepdim=True) > THRESHOLD).float()
    return closing(F.pad(inside, (1, 1, 1, 1)), inside.new_ones(3, 3))[:, 0, 1:-1, 1:-1] > 0


def object_colour(images: Tensor) -> Tensor:
    """The mean colour `(B, C)` inside each image's silhouette."""
    inside = silhouette(images)[:, None]
    return (images * inside).sum(dim=(2, 3)) / inside.sum(dim=(2, 3)).clamp(min=1)


def has_plain_background(images: Tensor) -> bool:
    border = _border(images)
    deviation = (border - border.median(dim=2, keepdim=True).values).abs().amax(dim=1)
    return bool((deviation < THRESHOLD).float().mean() > 0.97)

"""Discriminator augmentation (Karras et al. 2020): one matrix for geometry, one for colour.

Each transform applies with probability `p`, and all are differentiable twice in the images.
"""

import math

import torch
from torch import Tensor

from polymorph.ops.warp import sample_bilinear
from polymorph.randomness import normal, uniform


def augment(images: Tensor, p: Tensor, rng: torch.Generator) -> Tensor:
    """Augment each of `images` `(B, C, H, W)` on its own. At `p` = 0 this is the identity."""
    return _recolour(_move(images, p, rng), p, rng)


def mirror(images: Tensor, rng: torch.Generator) -> Tensor:
    """Flip half of the images left to right."""
    return torch.where(uniform(rng, len(images), 1, 1, 1) < 0.5, images.flip(3), images)


def _draws(count: int, batch: int, p: Tensor, rng: torch.Generator) -> tuple[Tensor, Tensor]:
    """Normal and uniform numbers `(count, B, 2)` for each transform; zero where it is skipped."""
    applied = uniform(rng, count, batch, 1) < p
    return normal(rng, count, batch, 2) * applied, (uniform(rng, count, batch, 2) * 2 - 1) * applied


def _move(images: Tensor, p: Tensor, rng: torch.Generator) -> Tensor:
    batch, _, size, _ = images.shape
    gaussian, flat = _draws(7, batch, p, rng)
    flip = 1 - 2 * (flat[0, :, 0] > 0)
    angle = (flat[1, :, 0] * 2).round() * (math.pi / 2) + flat[2, :, 0] * math.pi
    zoom, stretch = 2 ** (0.2 * gaussian[3, :, 0]), 2 ** (0.2 * gaussian[4, :, 0])
    shift = (flat[5] * size / 8).round() + gaussian[6] * size / 8

    cos, sin = angle.cos(), angle.sin()
    rotation = torch.stack([cos, -sin, sin, cos], dim=1).view(batch, 2, 2)
    matrix = rotation * torch.stack([flip * zoom * stretch, zoom / stretch], dim=1)[:, None]

    centre = (size - 1) / 2
    axis = torch.arange(size, device=images.device) - centre
    source = (
        matrix[:, :, 0, None, None] * axis
        + matrix[:, :, 1, None, None] * axis[:, None]
        + (shift + centre)[:, :, None, None]
    )
    reflected = (size - 1) - (source.remainder(2 * (size - 1)) - (size - 1)).abs()
    return sample_bilinear(images, reflected[:, 0], reflected[:, 1])


def _recolour(images: Tensor, p: Tensor, rng: torch.Generator) -> Tensor:
    batch, channels = images.shape[:2]
    gaussian, flat = _draws(5, batch, p, rng)
    brightness = 0.2 * gaussian[0, :, :1, None]
    contrast = 2 ** (0.5 * gaussian[1, :, :1, None])
    invert = 1 - 2 * (flat[2, :, :1, None] > 0)
    matrix = contrast * invert
    if channels == 3:
        # Split colour into the grey axis and the plane across it; hue turns that plane.
        eye = torch.eye(3, device=images.device)
        quarter_turn = (eye.roll(1, dims=0) - eye.roll(-1, dims=0)) / math.sqrt(3)
        hue = flat[3, :, :1, None] * math.pi
        saturation = 2 ** gaussian[4, :, :1, None]
        plane = hue.cos() * (eye - 1 / 3) + hue.sin() * quarter_turn
        matrix = contrast * (invert / 3 + saturation * plane)
    pixels = images.permute(0, 2, 3, 1).reshape(batch, -1, channels) + brightness
    return (pixels @ matrix.mT.to(pixels.dtype)).view(batch, *images.shape[2:], -1).movedim(3, 1)

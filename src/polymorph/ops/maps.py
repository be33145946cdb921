"""Morph maps as functions of position. Points are `(B, P, 2)`, x then y, from 0 to 1."""

import torch
from einops import rearrange
from torch import Tensor

from polymorph.ops.warp import sample_bilinear, warp

GUESSES = 32  # Along each side, from the nearest of which a destination is sought.
EXACT = 1e-5  # A hundredth of a pixel at 1,024 px.


def integrate(velocity: Tensor, halvings: int = 4) -> Tensor:
    """The flow of a stationary field `(B, 2, h, w)`, by scaling and squaring (Arsigny et al. 2006).

    Many small steps do not fold where one large step would.
    """
    morph: Tensor = velocity / 2**halvings
    for _ in range(halvings):
        morph = morph + warp(morph, morph)
    return morph


def centres(like: Tensor, size: int) -> Tensor:
    """The pixels of a square picture, row by row, as points for each of the batch `like`."""
    steps = (torch.arange(size, device=like.device, dtype=like.dtype) + 0.5) / size
    return torch.cartesian_prod(steps, steps).flip(1).expand(len(like), -1, -1)


def as_map(points: Tensor, size: int) -> Tensor:
    """The morph map that has `points` as the sources of its `centres`."""
    return rearrange(2 * (points - centres(points, size)), "b (h w) c -> b c h w", h=size)


def sources(morph: Tensor, points: Tensor) -> Tensor:
    """Where the content at a child's points comes from in the parent."""
    x, y = (points[:, None, :, 0] * morph.shape[3], points[:, None, :, 1] * morph.shape[2])
    return points + sample_bilinear(morph, x - 0.5, y - 0.5)[:, :, 0].mT / 2


def destinations(morph: Tensor, points: Tensor, steps: int = 24) -> Tensor:
    """The inverse of `sources`, by Newton's method. Where a map folds, this is one of several."""
    guesses = centres(morph, GUESSES)
    reached = sources(morph, guesses)
    parts = points.split(max(1, 2**14 // len(points)), dim=1)
    nearest = torch.cat([torch.cdist(part, reached).argmin(dim=2) for part in parts], dim=1)
    found = guesses[0, nearest]
    miss, stride = sources(morph, found) - points, torch.ones_like(points[..., :1])
    for _ in range(steps):
        if (miss.abs() < EXACT).all():
            break
        tried = found - stride * _newton_step(morph, found, miss)
        new_miss = sources(morph, tried) - points
        better = new_miss.norm(dim=2, keepdim=True) < miss.norm(dim=2, keepdim=True)
        found, miss = tried.where(better, found), new_miss.where(better, miss)
        stride = torch.where(better, 2 * stride, stride / 4).clamp(max=1)
    return found


def _newton_step(morph: Tensor, points: Tensor, miss: Tensor) -> Tensor:
    nudges = torch.eye(2, device=points.device, dtype=points.dtype) * 0.1 / morph.shape[2]
    across, down = (
        (sources(morph, points + nudge) - sources(morph, points - nudge)) / (2 * nudge.sum())
        for nudge in nudges
    )
    step = torch.stack([_cross(miss, down), _cross(across, miss)], dim=2)
    return (step / _cross(across, down)[..., None]).nan_to_num().clamp(-0.25, 0.25)


def _cross(a: Tensor, b: Tensor) -> Tensor:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def determinants(morph: Tensor) -> Tensor:
    """The Jacobian's, between neighbouring cells: `(B, h - 1, w - 1)`. A fold has none above 0."""
    side = morph.shape[2]
    places = centres(morph, side).unflatten(1, (side, side)) * side + morph.movedim(1, 3) * side / 2
    return _cross(places.diff(dim=2)[:, :-1], places.diff(dim=1)[:, :, :-1])

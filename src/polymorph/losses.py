"""Objectives, as pure functions. Each returns a mean over the batch."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F


def non_saturating(fake_logits: Tensor) -> Tensor:
    """The generator's loss: -log σ(D(G(z)))."""
    return F.softplus(-fake_logits).mean()


def logistic(real_logits: Tensor, fake_logits: Tensor) -> Tensor:
    """The discriminator's loss: -log σ(D(x)) - log(1 - σ(D(G(z))))."""
    return F.softplus(-real_logits).mean() + F.softplus(fake_logits).mean()


def r1(real_logits: Tensor, reals: Tensor) -> Tensor:
    """½ ‖∇ₓ D(x)‖² (Mescheder et al. 2018)."""
    total = real_logits.reshape(len(reals), -1).mean(dim=1).sum()  # Of patches, their mean.
    (gradient,) = torch.autograd.grad(total, reals, create_graph=True)
    return gradient.square().sum(dim=(1, 2, 3)).mean() / 2


def path_lengths(images: Tensor, ws: Tensor, direction: Tensor) -> Tensor:
    """‖Jᵀy‖ `(B,)` for a random image `direction` y (StyleGAN2, equation 4)."""
    projection = (images * direction).sum() / math.sqrt(images.shape[2] * images.shape[3])
    (gradient,) = torch.autograd.grad(projection, ws, create_graph=True)
    return (gradient.square().sum(dim=2).mean(dim=1) + 1e-12).sqrt()


def redrawing(fakes: Sequence[Tensor], reals: Sequence[Tensor], paired: int) -> Tensor:
    """The L1 distance summed over layers, in which only the first `paired` images count."""
    layers = zip(fakes, reals, strict=True)
    gaps = ((fake[:paired] - real[:paired]).abs().sum() / fake.numel() for fake, real in layers)
    return torch.stack([gap.float() for gap in gaps]).sum()


def overflow(images: Tensor) -> Tensor:
    """How far images go beyond black and white, where a file would not show it."""
    return F.relu(images.abs() - 1).mean()


def bending(morph: Tensor) -> Tensor:
    """The squared second derivatives of morph maps `(B, 2, h, h)`, on one scale at any size."""
    second = (morph.diff(n=2, dim=axis) * (morph.shape[axis] / 4) ** 2 for axis in (2, 3))
    return torch.stack([each.square().mean() for each in second]).sum()


def hinge(real_logits: Tensor, fake_logits: Tensor) -> Tensor:
    """The discriminator's loss of Sensorium's equation 2, as a quantity to minimise."""
    return F.relu(1 - real_logits).mean() + F.relu(1 + fake_logits).mean()


def feature_l1(
    fakes: Sequence[Tensor], reals: Sequence[Tensor], weights: Sequence[float]
) -> Tensor:
    """Sensorium's equation 1: a weighted L1 distance between hidden layers."""
    layers = zip(weights, fakes, reals, strict=True)
    return torch.stack(
        [w * F.l1_loss(fake, real.detach()).float() for w, fake, real in layers]
    ).sum()


def kl_divergence(mean: Tensor, log_variance: Tensor) -> Tensor:
    """From a diagonal Gaussian to the standard one, for SPADE's VAE."""
    return (mean.square() + log_variance.exp() - 1 - log_variance).sum(dim=1).mean() / 2

"""Distances between two sets of features `(N, D)`, by torchmetrics."""

import warnings

from torch import Tensor, nn
from torchmetrics.image.fid import FrechetInceptionDistance
from torchmetrics.image.kid import KernelInceptionDistance

from polymorph.randomness import seeded


class _Given(nn.Identity):
    """Stands in for the feature network, since features are computed once and cached."""

    def __init__(self, features: Tensor) -> None:
        super().__init__()
        self.num_features = features.shape[1]


def frechet(reals: Tensor, fakes: Tensor) -> float:
    """FID, if the features are the standard Inception's. Biased upward on few samples."""
    metric = FrechetInceptionDistance(_Given(reals), sync_on_compute=False)
    for features, real in ((reals, True), (fakes, False)):
        for part in features.split(10_000):
            metric.update(part.double(), real=real)
    return max(0.0, metric.compute().item())


def kernel(reals: Tensor, fakes: Tensor) -> float:
    """KID: unbiased, so it stays comparable between small sets."""
    size = min(1000, len(reals), len(fakes))
    if size < 2:
        return float("nan")
    with warnings.catch_warnings(action="ignore"):  # That it keeps all the features.
        metric = KernelInceptionDistance(_Given(reals), 20, size, sync_on_compute=False)
    metric.update(reals.double(), real=True)
    metric.update(fakes.double(), real=False)
    with seeded("kid"):
        return metric.compute()[0].item()

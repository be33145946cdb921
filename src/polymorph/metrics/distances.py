"""Distances between two sets of features `(N, D)`, by torchmetrics."""

import warnings

from torch import Tensor, nn
from torchmetrics.image.fid import FrechetInceptionDistance
from torchmetrics.image.kid import KernelInceptionDistance

from polymorph.runtime.randomness import seeded


class _Given(nn.Identity):
    """Stands in for the feature network, since features are computed once and cached."""

    def __init__(self, features: Tensor) -> None:
        super().__init__()
        self.num_features = features.shape[1]


class FrechetTally:
    """The Fréchet distance of samples that come in parts, and are not kept."""

    def __init__(self, reals: Tensor) -> None:
        self._metric = FrechetInceptionDistance(_Given(reals), sync_on_compute=False)
        self.add(reals, real=True)

    def add(self, features: Tensor, real: bool = False) -> None:
        for part in features.split(10_000):
            self._metric.update(part.double(), real=real)

    def distance(self) -> float:
        metric = self._metric
        if metric.real_features_num_samples < 2 or not metric.fake_features_sum.isfinite().all():
            return float("nan")
        return max(0.0, metric.compute().item())


def frechet(reals: Tensor, fakes: Tensor) -> float:
    """FID, if the features are the standard Inception's. Biased upward on few samples."""
    tally = FrechetTally(reals)
    tally.add(fakes)
    return tally.distance()


def kernel(reals: Tensor, fakes: Tensor) -> float:
    """KID: unbiased, so it stays comparable between small sets."""
    size = min(1000, len(reals), len(fakes))
    if size < 2:
        return float("nan")
    subsets = 1 if size == len(reals) == len(fakes) else 100
    with warnings.catch_warnings(action="ignore"):  # That it keeps all the features.
        metric = KernelInceptionDistance(_Given(reals), subsets, size, sync_on_compute=False)
    metric.update(reals.double(), real=True)
    metric.update(fakes.double(), real=False)
    with seeded("kid"):
        return metric.compute()[0].item()

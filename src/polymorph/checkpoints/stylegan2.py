"""A StyleGAN2's weights under our names, and the architecture that their shapes imply."""

from collections.abc import Callable, Container, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor

from polymorph.checkpoints.model_file import ModelFile, filled
from polymorph.config.architecture import CoreSpec, GANSpec
from polymorph.errors import PolymorphError
from polymorph.models.polymorphic import PolymorphicGAN
from polymorph.nets.discriminators.base import Discriminators
from polymorph.nets.discriminators.residual import ResidualDiscriminator, ResidualSpec
from polymorph.nets.stylegan2.mapping import RATE
from polymorph.nets.stylegan2.mapping import Mapping as MappingNetwork
from polymorph.runtime.progress import log
from polymorph.runtime.randomness import normal, stream

RATES = (RATE, 0.001, 0.002, 0.005, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)


@dataclass
class StyleGAN2Weights:
    generator: dict[str, Tensor] = field(default_factory=dict)
    discriminator: dict[str, Tensor] = field(default_factory=dict)
    generator_clamp: float | None = None
    discriminator_clamp: float | None = None
    group: int = 4
    seeds: Literal["polymorph", "nvidia"] = "polymorph"
    rate: float | None = None  # The mapping network's, as a share of the others', if it is known.

    def add_discriminator(self, read: Callable[[], dict[str, Tensor]]) -> None:
        """Another kind than StyleGAN2's residual one is left out."""
        try:
            self.discriminator = read()
            self._discriminators("parent")
        except (PolymorphError, LookupError, TypeError, AttributeError):
            self.discriminator = {}
            log.warning("Its discriminator is not StyleGAN2's residual one, so it is left out.")

    def assemble(self, domain: str, file_bytes: int) -> ModelFile:
        tensors = [*self.generator.values(), *self.discriminator.values()]
        if sum(tensor.numel() for tensor in tensors) > file_bytes:
            raise PolymorphError("Its networks hold more weights than it has bytes.")
        if not all(tensor.isfinite().all() for tensor in tensors):
            raise PolymorphError("Some of its weights are not finite.")
        g = dict(self.generator)
        mapping = _numbered(g, "mapping.layers.{}.weight")
        to_images = _numbered(g, "core.to_images.{}.weight")
        core = CoreSpec(
            widths=tuple(weight.shape[1] for weight in to_images),
            channels=len(to_images[0]),
            z_dim=mapping[0].shape[1],
            w_dim=len(mapping[-1]),
            mapping_widths=tuple(len(weight) for weight in mapping[:-1]),
            clamp=self.generator_clamp,
            seeds=self.seeds,
        )
        mean = g.setdefault("mapping.mean_w", mapping[-1].new_zeros(core.w_dim))
        model = filled(lambda: PolymorphicGAN(GANSpec("polymorphic", (domain,), core)), g)
        assert isinstance(model.mapping, MappingNetwork)
        stored = mean.float() if "mapping.mean_w" in self.generator else None
        model.mapping = _at_rate(model.mapping, self.rate or _find_rate(model.mapping, stored))
        if stored is None:
            model.mapping.measure_mean()
        return ModelFile(model, self._discriminators(domain) if self.discriminator else None)

    def _discriminators(self, domain: str) -> Discriminators:
        d, to_images = self.discriminator, _numbered(self.generator, "core.to_images.{}.weight")
        last = d["conv.weight"]
        widths = (len(last), *(len(w) for w in _numbered(d, "blocks.{}.first.weight")[::-1]))
        if len(widths) != len(to_images):
            raise PolymorphError("Its generator and discriminator differ in size.")
        deviations = last.shape[1] - len(last)
        if deviations < 1 or len(last) % deviations:
            raise PolymorphError("Its discriminator has no minibatch deviation.")
        spec = ResidualSpec(
            widths, len(to_images[0]), self.group, deviations, self.discriminator_clamp
        )
        return Discriminators((domain,), [filled(lambda: ResidualDiscriminator(spec), d)])


@torch.no_grad()
def _at_rate(mapping: MappingNetwork, rate: float) -> MappingNetwork:
    """A copy that means what these weights mean in a program that scales them by `rate`."""
    scaled = deepcopy(mapping)
    for weight in scaled.parameters():
        weight.mul_(rate / RATE)
    return scaled


@torch.no_grad()
def _find_rate(mapping: MappingNetwork, mean_w: Tensor | None) -> float:
    """The rate that gives the file's mean `w`. Without one, the weights can only rule ours out.

    They start with a deviation of 1 / rate, and training changes that severalfold at most.
    """
    z = normal(stream("rate"), 1000, mapping.z_dim)
    if mean_w is not None:
        gaps = {r: (_at_rate(mapping, r)(z).mean(dim=0) - mean_w).norm().item() for r in RATES}
        best = min(gaps, key=gaps.__getitem__)
        if gaps[best] < 0.25 * _at_rate(mapping, best)(z).square().sum(dim=1).mean().sqrt():
            if best != RATE:
                log.info(f"By its mean w, its mapping network was trained with lr_mlp {best:g}.")
            return best
    start = (1 / mapping.get_parameter("layers.0.weight").std()).item()
    if not 0.3 < start / RATE < 1.5:
        raise PolymorphError(
            f"Its mapping network's weights suggest an lr_mlp near {start:.2g}, not the usual "
            f"{RATE}, and the file does not record it. Give it as: polymorph import --lr-mlp"
        )
    return RATE


def count(state: Container[str], pattern: str, first: int = 0) -> int:
    """Of the layers whose names `pattern` numbers."""
    return next((n for n in range(65) if pattern.format(first + n) not in state), 65)


def _numbered(weights: dict[str, Tensor], pattern: str) -> list[Tensor]:
    return [weights[pattern.format(i)] for i in range(count(weights, pattern))]


def low_pass() -> Tensor:
    taps = torch.tensor([1.0, 3.0, 3.0, 1.0]) / 8
    return taps.outer(taps)


def check_filters(state: Mapping[str, Tensor], ending: str) -> None:
    for kernel in (tensor for name, tensor in state.items() if name.endswith(ending)):
        if kernel.shape != (4, 4) or not torch.allclose(kernel.float() / kernel.sum(), low_pass()):
            raise PolymorphError("It resamples with another filter than StyleGAN2's [1, 3, 3, 1].")

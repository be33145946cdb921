"""A StyleGAN2's weights under our names, and the architecture that their shapes imply."""

from dataclasses import dataclass, field

from torch import Tensor

from polymorph.checkpoints.model_file import ModelFile, filled
from polymorph.config.architecture import CoreSpec, GANSpec
from polymorph.errors import PolymorphError
from polymorph.models.polymorphic import PolymorphicGAN
from polymorph.nets.discriminators.base import Discriminators
from polymorph.nets.discriminators.residual import ResidualDiscriminator, ResidualSpec
from polymorph.nets.stylegan2.mapping import Mapping as MappingNetwork


@dataclass
class StyleGAN2Weights:
    generator: dict[str, Tensor] = field(default_factory=dict)
    discriminator: dict[str, Tensor] = field(default_factory=dict)
    generator_clamp: float | None = None
    discriminator_clamp: float | None = None
    group: int = 4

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
        )
        g.setdefault("mapping.mean_w", mapping[-1].new_zeros(core.w_dim))
        model = filled(lambda: PolymorphicGAN(GANSpec("polymorphic", (domain,), core)), g)
        if "mapping.mean_w" not in self.generator and isinstance(model.mapping, MappingNetwork):
            model.mapping.measure_mean()
        return ModelFile(model, self._discriminators(domain, core) if self.discriminator else None)

    def _discriminators(self, domain: str, core: CoreSpec) -> Discriminators:
        d = self.discriminator
        last = d["conv.weight"]
        widths = (len(last), *(len(w) for w in _numbered(d, "blocks.{}.first.weight")[::-1]))
        if len(widths) != len(core.widths):
            raise PolymorphError("Its generator and discriminator differ in size.")
        deviations = last.shape[1] - len(last)
        if deviations < 1 or len(last) % deviations:
            raise PolymorphError("Its discriminator has no minibatch deviation.")
        spec = ResidualSpec(widths, core.channels, self.group, deviations, self.discriminator_clamp)
        return Discriminators((domain,), [filled(lambda: ResidualDiscriminator(spec), d)])


def _numbered(weights: dict[str, Tensor], pattern: str) -> list[Tensor]:
    found: list[Tensor] = []
    while (name := pattern.format(len(found))) in weights:
        found.append(weights[name])
    return found

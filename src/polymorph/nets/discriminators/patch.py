"""Sensorium's multi-scale patch discriminator, after SPADE's."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import spectral_norm

from polymorph.errors import PolymorphError
from polymorph.nets.discriminators.base import Discriminator


@dataclass(frozen=True)
class PatchSpec:
    """Sensorium's multi-scale patch discriminator."""

    channels: int
    widths: tuple[int, ...]
    scales: int = 2

    def __post_init__(self) -> None:
        if not (1 <= self.scales <= 4 and 2 <= len(self.widths) <= 6):
            raise PolymorphError("A patch discriminator has 1 to 4 scales and 2 to 6 layers.")


def spectral_conv(inputs: int, outputs: int, size: int, **options: int) -> nn.Conv2d:
    options.setdefault("padding", size // 2)
    return spectral_norm(nn.Conv2d(inputs, outputs, size, **options))  # type: ignore[arg-type]


def instance_norm(x: Tensor) -> Tensor:
    """On a CPU `group_norm` has a channels-last kernel. On a GPU it would copy there and back."""
    if not x.is_cpu:
        variance, mean = torch.var_mean(x.float(), dim=(2, 3), correction=0, keepdim=True)
        return ((x - mean) * torch.rsqrt(variance + 1e-5)).to(x.dtype)
    return F.group_norm(x, x.shape[1])


class PatchDiscriminator(Discriminator):
    """Sees the image alone, at each scale, and judges every patch."""

    spec_class = PatchSpec

    @classmethod
    def spec_for(cls, widths: tuple[int, ...], channels: int, group: int) -> PatchSpec:
        return PatchSpec(channels, widths[::-1][: 4 if len(widths) > 4 else 3])

    def __init__(self, spec: PatchSpec, classes: int = 0) -> None:
        super().__init__(spec)
        self.scales = nn.ModuleList(self._layers(spec) for _ in range(spec.scales))

    @staticmethod
    def _layers(spec: PatchSpec) -> nn.ModuleList:
        steps = enumerate(pairwise(spec.widths), start=2)
        return nn.ModuleList(
            [
                nn.Conv2d(spec.channels, spec.widths[0], 4, stride=2, padding=2),
                *(
                    spectral_conv(a, b, 4, stride=1 if i == len(spec.widths) else 2, bias=False)
                    for i, (a, b) in steps
                ),
                nn.Conv2d(spec.widths[-1], 1, 4, padding=2),
            ]
        )

    def activations(self, images: Tensor) -> list[list[Tensor]]:
        """For each scale, every layer's features and last the patches' logits."""
        images = images.contiguous(memory_format=torch.channels_last)
        scales = []
        for layers in self.scales:
            first, *middle, last = layers.children()
            features = [F.leaky_relu(first(images), 0.2)]
            for layer in middle:
                features.append(F.leaky_relu(instance_norm(layer(features[-1])), 0.2))
            scales.append([*features, last(features[-1])])
            images = F.avg_pool2d(images, 3, stride=2, padding=1, count_include_pad=False)
        return scales

    def forward(self, images: Tensor) -> Tensor:
        """The mean logit `(B, 1)` over patches and scales."""
        means = [scale[-1].mean(dim=(2, 3)) for scale in self.activations(images)]
        return torch.stack(means).mean(dim=0)

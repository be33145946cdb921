"""StyleGAN2's mapping network."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from polymorph.config.architecture import CoreSpec
from polymorph.nets.stylegan2.layers import Dense
from polymorph.runtime.randomness import normal, stream

RATE = 0.01


class Mapping(nn.Module):
    """Latents `z` `(B, z_dim)` to `w` `(B, w_dim)`."""

    mean_w: Tensor

    def __init__(self, spec: CoreSpec) -> None:
        super().__init__()
        self.z_dim = spec.z_dim
        widths = (spec.z_dim, *spec.mapping_widths, spec.w_dim)
        self.layers = nn.Sequential(
            *(Dense(a, b, activate=True, rate=RATE) for a, b in pairwise(widths))
        )
        self.register_buffer("mean_w", torch.zeros(spec.w_dim))

    def forward(self, z: Tensor) -> Tensor:
        w: Tensor = self.layers(z * torch.rsqrt(z.square().mean(dim=1, keepdim=True) + 1e-8))
        return w

    @torch.no_grad()
    def measure_mean(self) -> None:
        """Set the centre of truncation from fixed latents, so that it needs no running state."""
        z = normal(stream("mean w"), 10_000, self.z_dim).to(self.mean_w)
        self.mean_w.copy_(self(z).mean(dim=0))

"""StyleGAN2's residual discriminator."""

import math
from dataclasses import dataclass

import torch
from einops import rearrange, reduce, repeat
from torch import Tensor, nn

from polymorph.config.architecture import check_resolution
from polymorph.errors import PolymorphError
from polymorph.nets.discriminators.base import Discriminator
from polymorph.nets.stylegan2.layers import Conv, Dense, gaussian


@dataclass(frozen=True)
class ResidualSpec:
    """A StyleGAN2 discriminator. `widths` run from the 4 px level up."""

    widths: tuple[int, ...]
    channels: int
    group: int = 4  # Images that share one minibatch deviation.
    deviation_channels: int = 1
    clamp: float | None = None

    def __post_init__(self) -> None:
        check_resolution(2 << len(self.widths))
        if self.group < 1:
            raise PolymorphError("The minibatch-deviation group must hold at least one image.")


class ResidualDown(nn.Module):
    """Two convolutions and a skip that halve the size and keep the variance."""

    def __init__(self, inputs: int, outputs: int, clamp: float | None = None) -> None:
        super().__init__()
        half = math.sqrt(0.5)
        self.first = Conv(inputs, inputs, 3, clamp=clamp)
        self.second = Conv(inputs, outputs, 3, down=True, gain=half, clamp=clamp)
        self.skip = Conv(inputs, outputs, 1, activate=False, bias=False, down=True, gain=half)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.skip(x).add_(self.second(self.first(x)))
        return y


def deviation_group(batch: int, group: int) -> int:
    """The largest group of at most `group` images that divides the batch."""
    return max(size for size in range(1, min(batch, group) + 1) if batch % size == 0)


def minibatch_deviation(x: Tensor, group: int, channels: int) -> Tensor:
    """Append how much the features vary within groups of images, which exposes a collapse."""
    size = deviation_group(len(x), group)
    groups = rearrange(x, "(g n) c h w -> g n c h w", g=size)
    deviation = ((groups - groups.mean(dim=0)).square().mean(dim=0) + 1e-8).sqrt()
    deviation = reduce(deviation, "n (f c) h w -> n f", "mean", f=channels)
    maps = repeat(deviation, "n f -> (g n) f h w", g=size, h=4, w=4)
    return torch.cat([x, maps], dim=1).contiguous(memory_format=torch.channels_last)


class ResidualDiscriminator(Discriminator):
    """Images `(B, C, H, W)` to logits `(B, 1)`.

    With `classes`, it is the projection discriminator of the conditional baseline (appendix C.1).
    """

    spec_class = ResidualSpec

    @classmethod
    def spec_for(cls, widths: tuple[int, ...], channels: int, group: int) -> ResidualSpec:
        return ResidualSpec(widths, channels, group)

    def __init__(self, spec: ResidualSpec, classes: int = 0) -> None:
        super().__init__(spec)
        self.conditional, self.group = classes > 0, spec.group
        widths, last = spec.widths, spec.widths[0]
        self.from_image = Conv(spec.channels, widths[-1], 1, clamp=spec.clamp)
        self.blocks = nn.Sequential(
            *(ResidualDown(widths[i], widths[i - 1], spec.clamp) for i in range(len(widths))[:0:-1])
        )
        self.conv = Conv(last + spec.deviation_channels, last, 3, clamp=spec.clamp)
        self.dense = Dense(last * 16, last, activate=True)
        self.logit = Dense(last, 1)
        self.projection = nn.Parameter(gaussian(classes, last)) if classes else None

    def forward(self, images: Tensor, label: int = 0) -> Tensor:
        # A grey image is contiguous in both layouts, and its strides decide which one follows.
        x = images.to(self.activation_dtype).permute(0, 2, 3, 1)
        x = x.clone(memory_format=torch.contiguous_format).permute(0, 3, 1, 2)
        x = self.blocks(self.from_image(x)).to(images.dtype)
        x = self.conv(minibatch_deviation(x, self.spec.group, self.spec.deviation_channels))
        x = self.dense(x.flatten(1))
        logits: Tensor = self.logit(x)
        if self.projection is not None:
            logits = logits + x @ self.projection[label, :, None] / math.sqrt(x.shape[1])
        return logits

    def start_from(self, parent: Discriminator, frozen: int) -> None:
        """The `frozen` layers count fromRGB and then the convolutions (section 3.5)."""
        super().start_from(parent, frozen)
        if self.projection is not None:
            nn.init.zeros_(self.projection)
        convs = [m for name, m in self.named_modules() if name.endswith(("first", "second"))]
        for layer in [self.from_image, *convs][:frozen]:
            layer.requires_grad_(False)

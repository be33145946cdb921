"""The SPADE generator, with Sensorium's content-style fusion (section 3.2)."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm

from polymorph.nets.discriminators.patch import instance_norm


class Injection(nn.Module):
    """Instance norm, then a scale and a bias for each pixel, predicted from the guide.

    With a `style_dim` this is fusion: the style is tiled and joined to the guide, and two
    convolutions follow. The first one's share of a tiled vector is the same at every pixel, so it
    is computed once, as a linear layer.
    """

    def __init__(self, channels: int, guide_channels: int, width: int, style_dim: int) -> None:
        super().__init__()
        self.from_guide = nn.Conv2d(guide_channels, width, 3, padding=1)
        self.from_style = nn.Linear(style_dim, width, bias=False) if style_dim else None
        self.second = nn.Conv2d(width, width, 3, padding=1) if style_dim else None
        self.scale_and_bias = nn.Conv2d(width, 2 * channels, 3, padding=1)

    def forward(self, x: Tensor, guide: Tensor, style: Tensor) -> Tensor:
        hidden = self.from_guide(guide)
        if self.from_style is not None and self.second is not None:
            hidden = self.second(
                F.leaky_relu(hidden + self.from_style(style)[:, :, None, None], 0.2)
            )
        both = self.scale_and_bias(F.leaky_relu(hidden, 0.2))
        if both.shape[2] < x.shape[2]:
            both = F.interpolate(both, x.shape[2:], mode="bilinear")
        scale, bias = both.chunk(2, dim=1)
        return torch.addcmul(bias, instance_norm(x), 1 + scale)


class SpadeBlock(nn.Module):
    """With `coarse`, a guide that is smaller than the features is fused at its own size."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        guide_channels: int,
        width: int,
        style_dim: int,
        coarse: bool,
    ) -> None:
        super().__init__()
        self.coarse = coarse
        self.injections = nn.ModuleList(
            Injection(channels, guide_channels, width, style_dim) for channels in (inputs, outputs)
        )
        self.convs = nn.ModuleList(nn.Conv2d(c, outputs, 3, padding=1) for c in (inputs, outputs))
        self.skip = (
            nn.Conv2d(inputs, outputs, 1, bias=False) if inputs != outputs else nn.Identity()
        )

    def forward(self, x: Tensor, guide: Tensor, style: Tensor) -> Tensor:
        if (factor := guide.shape[2] // x.shape[2]) > 1:
            guide = F.avg_pool2d(guide, factor)  # Unlike mode="area", it is deterministic on a GPU.
        elif not self.coarse:
            guide = F.interpolate(guide, x.shape[2:], mode="bilinear")
        y = x
        for injection, conv in zip(self.injections, self.convs, strict=True):
            y = conv(F.leaky_relu(injection(y, guide, style), 0.2))
        out: Tensor = y + self.skip(x)
        return out


class PublishedBlock(nn.Module):
    """Park et al.'s figure 11: batch norm, spectral norm, and SPADE on a learned shortcut too."""

    def __init__(self, inputs: int, outputs: int, guide_channels: int, width: int) -> None:
        super().__init__()
        middle = min(inputs, outputs)
        shapes = [
            (inputs, middle, 3),
            (middle, outputs, 3),
            *[(inputs, outputs, 1)] * (inputs != outputs),
        ]
        self.norms = nn.ModuleList(nn.BatchNorm2d(a, affine=False) for a, _, _ in shapes)
        self.modulations = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(guide_channels, width, 3, padding=1),
                nn.ReLU(),
                nn.Conv2d(width, 2 * a, 3, padding=1),
            )
            for a, _, _ in shapes
        )
        self.convs = nn.ModuleList(
            spectral_norm(nn.Conv2d(a, b, size, padding=size // 2, bias=size > 1))
            for a, b, size in shapes
        )

    def forward(self, x: Tensor, guide: Tensor, style: Tensor) -> Tensor:
        guide = F.interpolate(guide, x.shape[2:])

        def spade(i: int, x: Tensor) -> Tensor:
            scale, bias = self.modulations[i](guide).chunk(2, dim=1)
            return torch.addcmul(bias, self.norms[i](x), 1 + scale)

        y = self.convs[0](F.leaky_relu(spade(0, x), 0.2))
        out: Tensor = self.convs[1](F.leaky_relu(spade(1, y), 0.2))
        return out + (self.convs[2](spade(2, x)) if len(self.convs) > 2 else x)


class SpadeGenerator(nn.Module):
    """G: doubles the size from level to level, and takes in the pyramid as it passes its levels."""

    def __init__(
        self,
        widths: Sequence[int],
        guide_channels: int,
        width: int,
        style_dim: int,
        channels: int,
        published: bool,
        coarse: bool,
    ) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            PublishedBlock(a, b, guide_channels, width)
            if published
            else SpadeBlock(a, b, guide_channels, width, style_dim, coarse)
            for a, b in pairwise([widths[0], *widths])
        )
        self.to_image = nn.Conv2d(widths[-1], channels, 3, padding=1)

    def forward(self, pyramid: Sequence[Tensor], guide: Tensor, style: Tensor) -> Tensor:
        x = pyramid[0]
        for level, block in enumerate(self.blocks):
            x = block(F.interpolate(x, scale_factor=2) if level else x, guide, style)
            if 0 < level < len(pyramid):
                x = x + pyramid[level]
        image: Tensor = self.to_image(F.leaky_relu(x, 0.2))
        return image.float().tanh()

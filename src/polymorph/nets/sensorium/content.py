"""Sensorium's content encoder (section 3.2)."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional as F

PYRAMID_LEVELS = 3


class ResidualPool(nn.Module):
    """A residual block that halves the size."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(inputs, inputs, 3, padding=1)
        self.second = nn.Conv2d(inputs, outputs, 3, padding=1)
        self.skip = nn.Conv2d(inputs, outputs, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        y = F.avg_pool2d(self.first(F.leaky_relu(x, 0.2)), 2)
        out: Tensor = self.second(F.leaky_relu(y, 0.2)) + self.skip(F.avg_pool2d(x, 2))
        return out


class ContentEncoder(nn.Module):
    """H: conditioning to a pyramid of the three coarsest levels, coarsest first."""

    def __init__(self, channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.stem = nn.Conv2d(channels, widths[-1], 3, padding=1)
        self.blocks = nn.ModuleList(ResidualPool(a, b) for a, b in pairwise(widths[::-1]))

    def forward(self, conditioning: Tensor) -> list[Tensor]:
        levels = [self.stem(conditioning)]
        for block in self.blocks:
            levels.append(block(levels[-1]))
        return levels[::-1][:PYRAMID_LEVELS]

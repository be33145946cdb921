"""3×3 convolution in a quarter of the multiplications: F(4×4, 3×3) of Lavin and Gray (2016).

With AVX2 alone, arithmetic is what limits a wide convolution, and oneDNN has no such kernel.
"""

from itertools import product

import torch
from torch import Tensor
from torch.nn import functional as F

POINTS = (0, 0.625, -0.625, 1.5, -1.5)  # They round less than the usual 0, ±1 and ±2.
LEAST_CHANNELS, LEAST_SIDE = 128, 32  # Below these, the transforms cost what is saved.
AVX2_ONLY = torch.backends.cpu.get_cpu_capability() == "AVX2"


def _transforms() -> list[Tensor]:
    """Of tiles, of kernels and back: Toom and Cook's, by polynomials' values at the points."""

    def values(terms: int) -> Tensor:
        rows = [[point**power for power in range(terms)] for point in POINTS]
        at_infinity = [0] * (terms - 1) + [1]
        return torch.tensor([*rows, at_infinity], dtype=torch.float64, device="cpu")

    along_one_axis = (values(6).inverse().T.contiguous(), values(3), values(4).T.contiguous())
    return [torch.kron(each, each).float() for each in along_one_axis]


_OF_TILES, _OF_KERNELS, _BACK = _transforms()


def suits(x: Tensor, weight: Tensor) -> bool:
    """Whether it is the quicker way to a convolution that keeps the size, and needs no gradient."""
    return (
        AVX2_ONLY
        and not (torch.is_grad_enabled() or torch.compiler.is_compiling())
        and not torch.is_autocast_enabled("cpu")
        and x.is_cpu
        and x.dtype == torch.float32
        and min(weight.shape[:2]) >= LEAST_CHANNELS
        and all(side >= LEAST_SIDE and side % 4 == 0 for side in x.shape[2:])
    )


def convolve(x: Tensor, weight: Tensor) -> Tensor:
    """`conv2d(x, weight, padding=1)`, on sides that 4 divides, in pieces that stay in the cache."""
    (batch, inputs, height, width), outputs = x.shape, len(weight)
    kernels = (_OF_KERNELS @ weight.flatten(2).mT).permute(1, 2, 0)
    result = x.new_empty(batch, height // 4, 4, width // 4, 4, outputs)
    tiles_at_once = max(64, inputs * outputs // 1024)  # More, if the kernels take long to read.
    rows = max(1, tiles_at_once // (width // 4))
    images = max(1, rows // (height // 4))
    for i, row in product(range(0, batch, images), range(0, height // 4, rows)):
        top, bottom = 4 * row - 1, 4 * (row + rows) + 1
        strip = x[i : i + images, :, max(top, 0) : bottom].permute(0, 2, 3, 1)
        strip = F.pad(strip, (0, 0, 1, 1, int(top < 0), int(bottom > height)))
        tiles = strip.unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3).reshape(36, -1)
        products = (_OF_TILES @ tiles).view(36, -1, inputs) @ kernels
        place = result[i : i + images, row : row + rows].permute(2, 4, 0, 1, 3, 5)
        place.copy_((_BACK @ products.flatten(1)).view_as(place))
    return result.view(batch, height, width, outputs).permute(0, 3, 1, 2)

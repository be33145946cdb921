"""3×3 convolution in a quarter of the multiplications: F(4×4, 3×3) of Lavin and Gray (2016).

An image is cut into 6×6 tiles that overlap, and each gives 4×4 pixels. Between two small
transforms, the convolution is one matrix product for each of a tile's 36 places.
"""

from collections.abc import Iterator
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional as F

POINTS = (0, 0.625, -0.625, 1.5, -1.5)  # They round less than the usual 0, ±1 and ±2.
LEAST_TILES = 64  # With fewer, transforming the kernels costs what is saved.
MOST_KERNEL_BYTES = 2**25  # Each lane has its own copy of the transformed kernels.

Piece = tuple[slice, slice]  # Of each lane's images, and of their rows.


def _values(terms: int) -> Tensor:
    """From a polynomial's coefficients to its values at the points, as Toom and Cook multiply."""
    rows = [[point**power for power in range(terms)] for point in POINTS]
    at_infinity = [0] * (terms - 1) + [1]
    return torch.tensor([*rows, at_infinity], dtype=torch.float64, device="cpu")


_OF_TILES = _values(6).inverse().T.float().contiguous()
_OF_KERNELS, _OF_PIXELS = _values(3).float(), _values(4).float()
_TO_KERNELS, _TO_PIXELS = _OF_KERNELS.T.contiguous(), _OF_PIXELS.T.contiguous()


def suits(x: Tensor, weight: Tensor) -> bool:
    """Whether it saves time on a 3×3 convolution that keeps the size."""
    batch, _, height, width = x.shape
    tiles = batch * height * width // 16
    return height % 4 == width % 4 == 0 and tiles >= max(LEAST_TILES, min(weight.shape[:2]) // 4)


def convolve(x: Tensor, weight: Tensor) -> Tensor:
    """`conv2d(x, weight, padding=1)`, on sides that 4 divides."""
    lanes, y = count_lanes(x, weight), _empty(x, len(weight))
    kernels = _kernels(weight, lanes).mT
    for piece, tiles in _tiles(x, weight, lanes):
        _write(_blocks(y, lanes, piece), tiles @ kernels)
    return y


def gradients(
    grad: Tensor, x: Tensor, weight: Tensor, wanted: tuple[bool, bool]
) -> tuple[Tensor | None, Tensor | None]:
    """To `x` and to `weight`. Both come from one transform of `grad`."""
    (outputs, inputs), lanes = weight.shape[:2], count_lanes(x, weight)
    kernels = _kernels(weight.flip(2, 3), lanes)
    to_x = _empty(grad, inputs) if wanted[0] else None
    sums = torch.zeros_like(kernels) if wanted[1] else None
    for piece, tiles in _tiles(grad, weight, lanes):
        if to_x is not None:
            _write(_blocks(to_x, lanes, piece), tiles @ kernels)
        if sums is not None:
            pixels = _transform(_OF_PIXELS, _blocks(x, lanes, piece))
            sums.baddbmm_(tiles.mT, pixels.view(len(sums), -1, inputs))
    if sums is None:
        return to_x, None
    to_flipped = _transform(_TO_KERNELS, sums.view(lanes, 6, 6, outputs, inputs)).sum(dim=0)
    return to_x, to_flipped.flip(0, 1).permute(2, 3, 0, 1)


def count_lanes(x: Tensor, weight: Tensor) -> int:
    """Equal shares of the batch. As the first axis of all, they keep a thread to its own cache."""
    most = min(torch.get_num_threads(), MOST_KERNEL_BYTES // (16 * weight.numel()))
    return max((count for count in range(1, most + 1) if len(x) % count == 0), default=1)


def _transform(matrix: Tensor, squares: Tensor) -> Tensor:
    """`matrix` `(m, n)` along both axes of `squares` `(lanes, n, n, ...)`."""
    (m, n), lanes = matrix.shape, len(squares)
    once = torch.bmm(matrix.expand(lanes, m, n), squares.reshape(lanes, n, -1))
    twice = torch.bmm(matrix.expand(lanes * m, m, n), once.view(lanes * m, n, -1))
    return twice.view(lanes, m, m, *squares.shape[3:])


def _kernels(weight: Tensor, lanes: int) -> Tensor:
    """`(lanes × 36, outputs, inputs)`."""
    squares = weight.permute(2, 3, 0, 1).expand(lanes, -1, -1, -1, -1)
    return _transform(_OF_KERNELS, squares).flatten(0, 2)


def _tiles(x: Tensor, weight: Tensor, lanes: int) -> Iterator[tuple[Piece, Tensor]]:
    """Pieces that stay in the cache, each with its tiles `(lanes × 36, tiles, channels)`."""
    x = x.permute(0, 2, 3, 1).unflatten(0, (lanes, -1))
    batch, height, width, channels = x.shape[1:]
    at_once = max(128, 16_384 // channels, weight.numel() // 9216)
    rows = 4 * max(1, at_once // (width // 4))
    images = max(1, rows // height)
    for i, top in product(range(0, batch, images), range(0, height, rows)):
        strip = x[:, i : i + images, max(top - 1, 0) : top + rows + 1]
        strip = F.pad(strip, (0, 0, 1, 1, int(top == 0), int(top + rows >= height)))
        squares = strip.unfold(2, 6, 4).unfold(3, 6, 4).permute(0, 5, 6, 1, 2, 3, 4)
        piece = slice(i, i + images), slice(top, top + rows)
        yield piece, _transform(_OF_TILES, squares).view(lanes * 36, -1, channels)


def _blocks(x: Tensor, lanes: int, piece: Piece) -> Tensor:
    """A view of the pixels that a piece's tiles give."""
    part = x.view(lanes, -1, *x.shape[1:])[:, piece[0], :, piece[1]]
    return part.unfold(3, 4, 4).unfold(4, 4, 4).permute(0, 5, 6, 1, 3, 4, 2)


def _write(blocks: Tensor, products: Tensor) -> None:
    squares = products.view(len(blocks), 6, 6, -1)
    blocks.copy_(_transform(_TO_PIXELS, squares).view_as(blocks))


def _empty(like: Tensor, channels: int) -> Tensor:
    shape = (len(like), channels, *like.shape[2:])
    return torch.empty(shape, dtype=like.dtype, device="cpu", memory_format=torch.channels_last)

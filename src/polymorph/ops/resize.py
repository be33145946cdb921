"""Giving a drawn image another size."""

from torch import Tensor
from torch.nn import functional as F

CORRECTIONS = 10


def resize(images: Tensor, height: int, width: int) -> Tensor:
    """An enlargement is corrected until it shrinks back to `images`, so thin lines do not fade."""

    def scaled(x: Tensor, *size: int) -> Tensor:
        return F.interpolate(x, size, mode="bicubic", antialias=True)

    if images.shape[2:] == (height, width):
        return images
    result = scaled(images, height, width).clamp(-1, 1)
    for _ in range(CORRECTIONS if height > images.shape[2] else 0):
        lost = images - scaled(result, *images.shape[2:])
        result = result.add_(scaled(lost, height, width)).clamp_(-1, 1)
    return result

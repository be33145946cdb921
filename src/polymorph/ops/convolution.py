"""Convolution, with a quick second derivative for the regularisers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

_in_penalty = False


@contextmanager
def gradient_penalty() -> Iterator[None]:
    """Run a forward pass whose gradient *to its input* will itself be differentiated.

    PyTorch's own second derivative of a convolution swaps batch and channels, and is several
    times slower than need be. Convolutions made in this context instead express their input
    gradient as another convolution. Under `create_graph=True` they give no weight gradient.
    """
    global _in_penalty
    before, _in_penalty = _in_penalty, True
    try:
        yield
    finally:
        _in_penalty = before


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: int = 1,
    padding: int = 0,
    groups: int = 1,
    transposed: bool = False,
) -> Tensor:
    """`conv2d` or `conv_transpose2d`, in the precision of `x`."""
    weight = weight.to(x.dtype)
    bias = None if bias is None else bias.to(x.dtype)
    geometry = ((stride, stride), (padding, padding), (1, 1), transposed, (0, 0), groups)
    if not _in_penalty:
        return torch.convolution(x, weight, bias, *geometry)
    y: Tensor = _PenalisedConvolution.apply(x, weight, geometry)
    return y if bias is None else y + bias[:, None, None]


class _PenalisedConvolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, geometry: tuple[Any, ...]) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.geometry = geometry
        return torch.convolution(x, weight, None, *geometry)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        x, weight = ctx.saved_tensors
        if not torch.is_grad_enabled():
            wanted = (*ctx.needs_input_grad[:2], False)
            to_x, to_weight, _ = torch.ops.aten.convolution_backward(
                grad, x, weight, None, *ctx.geometry, wanted
            )
            return to_x, to_weight, None
        stride, padding, dilation, transposed, _, groups = ctx.geometry
        # A strided convolution drops the last rows that do not fill a step; put them back.
        dropped = [
            0 if transposed else (size + 2 * padding[0] - kernel) % stride[0]
            for size, kernel in zip(x.shape[2:], weight.shape[2:], strict=True)
        ]
        adjoint = (stride, padding, dilation, not transposed, dropped, groups)
        return torch.convolution(grad, weight, None, *adjoint), None, None

"""Convolution, with quicker ways than PyTorch's own to it and to its derivatives."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from polymorph.ops import winograd

# There, arithmetic is what limits a 3×3 convolution. oneDNN has no Winograd kernel for it, and
# its gradient to the weights runs at half the speed of a matrix product.
AVX2_ONLY = torch.backends.cpu.get_cpu_capability() == "AVX2"
LEAST_CHANNELS = 48  # With fewer, rearranging the pixels costs what is saved.

_in_penalty = False


class _Geometry(NamedTuple):
    """The last arguments of `torch.convolution`."""

    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...] = (1, 1)
    transposed: bool = False
    output_padding: tuple[int, ...] = (0, 0)
    groups: int = 1


_SAME_SIZE = _Geometry((1, 1), (1, 1))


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
    geometry = _Geometry((stride, stride), (padding, padding), (1, 1), transposed, (0, 0), groups)
    if not (_in_penalty or _by_matrices(x, weight, geometry)):
        return torch.convolution(x, weight, bias, *geometry)
    y: Tensor = _Convolution.apply(x, weight, geometry, _in_penalty)
    return y if bias is None else y.add_(bias[:, None, None])


def is_plain_cpu(x: Tensor) -> bool:
    """Whether `x` is on a CPU, and nothing is recording or changing the operators."""
    return x.is_cpu and not (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        or torch._C._are_functorch_transforms_active()
        or torch.is_autocast_enabled("cpu")
    )


def _by_matrices(x: Tensor, weight: Tensor, geometry: _Geometry) -> bool:
    return (
        AVX2_ONLY
        and is_plain_cpu(x)
        and x.dtype == torch.float32
        and weight.shape[2:] == (3, 3)
        and min(weight.shape[:2]) >= LEAST_CHANNELS
        and geometry.groups == 1
    )


def _by_winograd(x: Tensor, weight: Tensor, geometry: _Geometry) -> bool:
    fits = geometry == _SAME_SIZE and _by_matrices(x, weight, geometry)
    return fits and winograd.suits(x, weight)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, geometry: _Geometry, penalty: bool) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.geometry, ctx.penalty = geometry, penalty
        if _by_winograd(x, weight, geometry):
            return winograd.convolve(x, weight)
        return torch.convolution(x, weight, None, *geometry)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), geometry, wanted = ctx.saved_tensors, ctx.geometry, ctx.needs_input_grad[:2]
        found: tuple[Tensor | None, Tensor | None]
        again = torch.is_grad_enabled()  # This gradient will be differentiated.
        if again and ctx.penalty:
            found = _convolved_back(grad, x, weight, geometry), None
        elif again or not _by_matrices(x, weight, geometry):
            found = _torchs_gradients(grad, x, weight, geometry, wanted)
        elif _by_winograd(x, weight, geometry):
            found = winograd.gradients(grad, x, weight, wanted)
        else:
            to_x, _ = _torchs_gradients(grad, x, weight, geometry, (wanted[0], False))
            found = to_x, _weight_gradient(grad, x, weight, geometry) if wanted[1] else None
        return *found, None, None


def _torchs_gradients(
    grad: Tensor, x: Tensor, weight: Tensor, geometry: _Geometry, wanted: tuple[bool, bool]
) -> tuple[Tensor | None, Tensor | None]:
    found = torch.ops.aten.convolution_backward(grad, x, weight, None, *geometry, (*wanted, False))
    return found[0], found[1]


def _convolved_back(grad: Tensor, x: Tensor, weight: Tensor, geometry: _Geometry) -> Tensor:
    """The gradient to `x`, as a convolution of its own."""
    if _by_winograd(x, weight, geometry):
        weight = weight.flip(2, 3).transpose(0, 1)
    else:
        # A strided convolution drops the last rows that do not fill a step; put them back.
        step, margin = geometry.stride[0], geometry.padding[0]
        dropped = tuple(
            0 if geometry.transposed else (size + 2 * margin - kernel) % step
            for size, kernel in zip(x.shape[2:], weight.shape[2:], strict=True)
        )
        geometry = geometry._replace(transposed=not geometry.transposed, output_padding=dropped)
    to_x: Tensor = _Convolution.apply(grad, weight, geometry, False)
    return to_x


def _weight_gradient(grad: Tensor, x: Tensor, weight: Tensor, geometry: _Geometry) -> Tensor:
    """Each pixel of the coarse side times the 3×3 patch that it meets on the other."""
    lanes, step, margin = winograd.count_lanes(x, weight), geometry.stride[0], geometry.padding[0]
    sides = (x, grad) if geometry.transposed else (grad, x)
    coarse, fine = (side.permute(0, 2, 3, 1).unflatten(0, (lanes, -1)) for side in sides)
    sums = x.new_zeros(lanes, len(weight), weight[0].numel())
    images = max(1, 1024 // (coarse.shape[2] * coarse.shape[3]))
    for pixels, around in zip(coarse.split(images, 1), fine.split(images, 1), strict=True):
        padded = F.pad(around, (0, 0, *[margin] * 4)) if margin else around
        patches = padded.unfold(2, 3, step).unfold(3, 3, step).movedim(4, -1)
        sums.baddbmm_(pixels.flatten(1, 3).mT, patches.reshape(lanes, -1, sums.shape[2]))
    return sums.sum(dim=0).view(len(weight), 3, 3, -1).permute(0, 3, 1, 2)

"""Running other people's layers in a lower precision, or in a full one."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from polymorph.errors import PolymorphError

_ACTIVATIONS = {"32-true": None, "bf16-mixed": torch.bfloat16, "16-mixed": torch.half}


def activation_dtype(precision: str) -> torch.dtype | None:
    """For a precision as Lightning names it. None follows the weights."""
    if precision not in _ACTIVATIONS:
        raise PolymorphError(f"Training runs in {', '.join(_ACTIVATIONS)}, not in {precision}.")
    return _ACTIVATIONS[precision]


def autocast(device: torch.device, dtype: torch.dtype | None) -> AbstractContextManager[Any]:
    """Without the cache of cast weights, which would outlive an optimiser's step."""
    return torch.autocast(device.type, dtype, cache_enabled=False) if dtype else nullcontext()


@contextmanager
def full_precision() -> Iterator[None]:
    """Without TF32, which only some cards have, so that figures do not depend on the card."""
    kernels: tuple[Any, ...] = (torch.backends.cudnn.conv, torch.backends.cuda.matmul)  # type: ignore[attr-defined]
    before = [each.fp32_precision for each in kernels]
    try:
        for each in kernels:
            each.fp32_precision = "ieee"
        yield
    finally:
        for each, precision in zip(kernels, before, strict=True):
            each.fp32_precision = precision

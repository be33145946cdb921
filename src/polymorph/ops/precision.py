"""Running other people's layers in a lower precision."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch


def autocast(device: torch.device, dtype: torch.dtype | None) -> AbstractContextManager[Any]:
    """Without the cache of cast weights, which would outlive an optimiser's step."""
    return torch.autocast(device.type, dtype, cache_enabled=False) if dtype else nullcontext()

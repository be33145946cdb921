"""Choosing a device and a precision, and knowing how much memory there is."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
import torch

from polymorph.errors import PolymorphError


def pick_device(name: str | torch.device = "auto") -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    if name == "auto":
        return torch.device(next(kind for kind, present in available.items() if present))
    if not available.get(str(name).partition(":")[0]):
        present = ", ".join(kind for kind, present in available.items() if present)
        raise PolymorphError(f"There is no {name} device here. Choose from: auto, {present}.")
    _, colon, index = str(name).partition(":")
    count = torch.cuda.device_count() if str(name).startswith("cuda") else 1
    if colon and not (index.isdecimal() and int(index) < count):
        raise PolymorphError(f"There is no device {name}: they are numbered below {count}.")
    return torch.device(name)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    threads = torch.get_num_threads()
    return f"cpu ({threads} thread{'s' * (threads > 1)})" if device.type == "cpu" else device.type


def has_bf16(device: torch.device) -> bool:
    """Whether the hardware has bf16 instructions. Emulating them is slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def memory_bytes(device: torch.device) -> int:
    """The memory that this process can count on."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    if device.type == "mps":
        return torch.mps.recommended_max_memory()
    total: int = psutil.virtual_memory().total
    container = Path("/sys/fs/cgroup/memory.max")
    limit = container.read_text().strip() if container.is_file() else "max"
    return min(total, int(limit)) if limit.isdigit() else total


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA has an exception of its own for this."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        isinstance(error, RuntimeError)
        and any(
            sign in str(error) for sign in ("can't allocate memory", "out of memory", "bad_alloc")
        )
    )


@contextmanager
def out_of_memory(cure: str) -> Iterator[None]:
    """Turn running out of memory into a message that names the setting to change."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise PolymorphError(f"Out of memory. Run again with {cure}.") from error

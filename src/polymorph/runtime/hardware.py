"""Choosing a device and a precision, and knowing how much memory there is."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import psutil
import torch

from polymorph.errors import PolymorphError
from polymorph.runtime.progress import log

_BUILDS = "https://pytorch.org/get-started"


def pick_device(name: str | torch.device = "auto") -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    if name == "auto":
        name = next(kind for kind, present in available.items() if present)
        if name == "cpu":
            _warn_of_an_unused_card()
    if not available.get(str(name).partition(":")[0]):
        present = ", ".join(kind for kind, present in available.items() if present)
        hint = f" {cause}" if (cause := _why_no_card()) else ""
        raise PolymorphError(f"There is no {name} device here. Choose from: auto, {present}.{hint}")
    _, colon, index = str(name).partition(":")
    count = torch.cuda.device_count() if str(name).startswith("cuda") else 1
    if colon and not (index.isdecimal() and int(index) < count):
        raise PolymorphError(f"There is no device {name}: they are numbered below {count}.")
    if (device := torch.device(name)).type == "cuda" and torch.version.cuda:
        _check_kernels(device)
    return device


def _why_no_card() -> str | None:
    """If the computer has NVIDIA's driver, and nobody has hidden its cards."""
    hidden = "CUDA_VISIBLE_DEVICES" in os.environ
    if hidden or torch.cuda.is_available() or not shutil.which("nvidia-smi"):
        return None
    if torch.version.cuda is None:
        return f"This PyTorch is built without CUDA, as PyPI's is on Windows. See {_BUILDS}."
    return (
        f"This PyTorch needs a driver for CUDA {torch.version.cuda}. Compare that with "
        f"nvidia-smi, and update the driver or take another build from {_BUILDS}."
    )


@cache
def _warn_of_an_unused_card() -> None:
    if cause := _why_no_card():
        log.warning(f"The computer's NVIDIA card is not used. {cause}")


def _check_kernels(device: torch.device) -> None:
    """A kernel runs on later cards of its own generation, and PTX on any later card."""
    major, minor = torch.cuda.get_device_capability(device)
    for build in torch.cuda.get_arch_list():
        kind, _, number = build.partition("_")
        needed = divmod(int(number.rstrip("af")), 10)
        if needed <= (major, minor) and (kind == "compute" or needed[0] == major):
            return
    raise PolymorphError(
        f"This PyTorch has no kernels for the {torch.cuda.get_device_name(device)}, whose compute "
        f"capability is {major}.{minor}. Take a build for another CUDA version from {_BUILDS}, "
        "or give --device cpu."
    )


def pixels_at_once(device: torch.device) -> int:
    """How many to draw in one batch, without gradients: 2¹⁸ for every 4 GB of a GPU."""
    if device.type != "cuda":
        return 2**18
    return 2**18 << max(
        0, (torch.cuda.get_device_properties(device).total_memory >> 32).bit_length() - 1
    )


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    threads = torch.get_num_threads()
    return f"cpu ({threads} thread{'s' * (threads > 1)})" if device.type == "cpu" else device.type


def best_precision(device: torch.device) -> str:
    """The fastest that the hardware has instructions for. Emulating one is slower than fp32."""
    if device.type == "cuda":
        if torch.cuda.is_bf16_supported(including_emulation=False):
            return "bf16-mixed"
        # The GTX 16 series has Turing's number, but not its tensor cores.
        is_gtx = "GTX" in torch.cuda.get_device_name(device)
        has_tensor_cores = torch.cuda.get_device_capability(device) >= (7, 0) and not is_gtx
        return "16-mixed" if has_tensor_cores else "32-true"
    has_bf16 = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
    return "bf16-mixed" if has_bf16 else "32-true"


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

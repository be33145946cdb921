"""Cheaper tensors on a Linux CPU, where fresh pages can cost a third of a step."""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.


def reuse_memory() -> None:
    """Keep freed memory for the next tensor, and ask for huge pages for large ones.

    This changes the whole process, so the command line calls it and the library does not.
    It must run before torch is imported.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_THRESHOLD, 32 * 2**20)
    libc.mallopt(_TRIM_THRESHOLD, 2**30)

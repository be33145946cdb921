"""Lightning's checkpoints, which hold tensors and primitives alone."""

import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from polymorph.errors import PolymorphError
from polymorph.runtime.versioned import check_format

FORMAT = 1


def is_checkpoint(path: Path) -> bool:
    """Whether a file is one of ours, and not another program's torch file."""
    with suppress(zipfile.BadZipFile, StopIteration), zipfile.ZipFile(path) as archive:
        name = next(name for name in archive.namelist() if name.endswith("data.pkl"))
        with archive.open(name) as file:
            return b"\x09\0\0\0polymorph" in file.read(2**26)
    return False


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        checkpoint: dict[str, Any] = torch.load(path, "cpu", weights_only=True, mmap=True)
        found = checkpoint["polymorph"].get("format")
    except OSError:
        raise
    except Exception as error:  # A damaged file can fail in any way.
        reason = str(error).partition("\n")[0][:80]
        raise PolymorphError(f"{path} is damaged, or no checkpoint of ours: {reason}") from error
    check_format(found, FORMAT, path)
    return checkpoint

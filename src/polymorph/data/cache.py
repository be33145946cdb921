"""The cache's prepared datasets: where each came from, and what still needs it."""

import hashlib
import json
import os
import shutil
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from polymorph.data.manifest import NAME, is_prepared
from polymorph.errors import PolymorphError
from polymorph.runtime.files import cache_folder, write_text

_NOTES = ".notes"  # A folder in each dataset, with a file for its source and for each user.


@dataclass(frozen=True)
class Cached:
    folder: Path

    @property
    def source(self) -> str | None:
        """Where its pictures were, and how they were prepared. 0.1.0 did not note this."""
        with suppress(FileNotFoundError):
            return (self.folder / _NOTES / "source").read_text("utf-8")
        return None

    def users(self) -> list[str]:
        """The runs that were trained on it, and the processes that are reading it."""
        notes = (self.folder / _NOTES).glob("user-*")
        users = (json.loads(note.read_bytes()) for note in notes)
        return sorted(
            user.get("run") or f"process {user['pid']}" for user in users if self._needs(user)
        )

    def _needs(self, user: dict[str, str]) -> bool:
        if "pid" in user:
            return user["host"] != socket.gethostname() or psutil.pid_exists(int(user["pid"]))
        run = Path(user["run"])
        with suppress(OSError, ValueError, KeyError):
            return Path(json.loads((run / "run.json").read_bytes())["dataset"]) == self.folder
        return (run / ".lock").exists() and not (run / "run.json").exists()  # It is starting.

    def remove(self) -> None:
        with suppress(Timeout), FileLock(self.folder.with_suffix(".lock"), timeout=0):
            (self.folder / NAME).unlink(missing_ok=True)  # So that half of it is never used.
            shutil.rmtree(self.folder)
        self.folder.with_suffix(".lock").unlink(missing_ok=True)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


def datasets() -> list[Cached]:
    folders = (cache_folder().resolve() / "datasets").glob("[0-9a-f]" * 16 + "/")
    return [Cached(folder) for folder in sorted(folders)]


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PolymorphError(
            f"The cache {cache_folder()} cannot be written: {error.strerror or error}. Set "
            "POLYMORPH_CACHE to another folder, or make room with: polymorph cache --clear"
        ) from error


def dataset_for(key: str, source: str, write: Callable[[Path], None]) -> Path:
    """The dataset of `key`, written if need be. It replaces what nothing needs of that `source`."""
    out = cache_folder().resolve() / "datasets" / _digest(key)
    if is_prepared(out):
        return out
    with _writing():
        out.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(out.with_suffix(".lock")):
            if not is_prepared(out):
                shutil.rmtree(out, ignore_errors=True)
                write(out)
                write_text(out / _NOTES / "source", source)
        for old in datasets():
            if old.source == source and old.folder != out and not old.users():
                old.remove()
    return out


def note_user(dataset: Path, run: Path | None = None) -> None:
    """Keep a cached dataset for as long as `run` exists, or else this process."""
    if dataset.resolve().parent == cache_folder().resolve() / "datasets":
        process = {"host": socket.gethostname(), "pid": str(os.getpid())}
        text = json.dumps({"run": str(run.resolve())} if run else process)
        with suppress(OSError):  # Nothing can be removed from a cache that cannot be written.
            write_text(dataset / _NOTES / f"user-{_digest(text)}", text)


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def clear(everything: bool = False) -> int:
    """Remove what can be made again, and return its bytes. Datasets in use need `everything`."""
    before = size_of(cache_folder())
    for cached in datasets():
        if everything or not (cached.users() or cached.source is None):
            cached.remove()
    for path in (cache_folder() / "metrics").glob("*-*.safetensors"):
        path.unlink()
    return before - size_of(cache_folder())

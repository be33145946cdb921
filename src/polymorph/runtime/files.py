"""Writing files so that a crash or a hostile name cannot do harm."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from polymorph.errors import PolymorphError

MAX_DOMAINS = 256
_OUR_OWN_FILES = {"manifest.json", "grid.png", "classes.json"}


def cache_folder() -> Path:
    """Where prepared copies of plain folders, real statistics and judges are kept."""
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("POLYMORPH_CACHE") or Path(base) / "polymorph")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name `path` in the error of a failed write, which by itself names no file or a hidden one."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which becomes `path` only once it is whole and on disk."""
    partial = path.with_name(f".{path.name[:50]}.{os.getpid()}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="\n")


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_domain_names(names: Sequence[str]) -> None:
    """A domain's name becomes a folder's, so it must be one plain path component everywhere."""
    if not 0 < len(names) <= MAX_DOMAINS:
        raise PolymorphError(f"There are {len(names)} domains; the limit is 1 to {MAX_DOMAINS}.")
    seen: set[str] = set()
    for name in names:
        if (
            not name.strip(". ")
            or len(name.encode(errors="replace")) > 200
            or name.casefold() in _OUR_OWN_FILES
            or any(char in "/\\:" or char < " " or "\ud800" <= char <= "\udfff" for char in name)
        ):
            raise PolymorphError(
                f"{name!r} cannot name a domain. Use a plain folder name, without / \\ or :"
            )
        if name.casefold() in seen:
            raise PolymorphError(f"The domain {name!r} is named twice (letter case aside).")
        seen.add(name.casefold())

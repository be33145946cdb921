"""What long work shows while it runs."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from weakref import WeakSet

from tqdm.auto import tqdm

T = TypeVar("T")

log = logging.getLogger("polymorph")
_bars: "WeakSet[tqdm[Any]]" = WeakSet()


def bar(description: str, total: float | None, **options: Any) -> "tqdm[Any]":
    """A progress bar that writes seldom into a file. Raising our logger's own level hides it."""
    made = tqdm(
        desc=description,
        total=total,
        disable=log.level > logging.INFO,
        mininterval=0.2 if sys.stderr.isatty() or "ipykernel" in sys.modules else 30,
        maxinterval=60,
        **{"leave": False, "delay": 1, "dynamic_ncols": True, **options},
    )
    _bars.add(made)
    return made


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    tracked: Iterable[T] = bar(description, total, iterable=items)
    return tracked


def close_bars() -> None:
    """Clear the bars of work that failed, so that its message starts a line."""
    for each in list(_bars):
        each.close()


@contextmanager
def showing_messages() -> Iterator[None]:
    """Print our messages, as the command line does. The library leaves logging to its user."""
    level, propagate, handler = log.level, log.propagate, _AboveBars()
    log.setLevel(level or logging.INFO)
    log.addHandler(handler)
    log.propagate = False
    try:
        yield
    finally:
        log.setLevel(level)
        log.removeHandler(handler)
        log.propagate = propagate


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        for each in list(_bars):
            each.delay = 0  # `write` draws it, and only a bar past its delay clears itself.
        tqdm.write(printable(self.format(record)), file=sys.stdout)
        sys.stdout.flush()


def printable(text: str) -> str:
    """Text whose file names cannot steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)

"""What long work shows while it runs."""

import logging
import sys
from collections.abc import Iterable
from typing import Any, TypeVar
from weakref import WeakSet

from tqdm.auto import tqdm

T = TypeVar("T")

log = logging.getLogger("polymorph")
_bars: "WeakSet[tqdm[Any]]" = WeakSet()


def bar(description: str, total: float | None, **options: Any) -> "tqdm[Any]":
    """A progress bar that is silent where our log is, and writes seldom into a file."""
    made = tqdm(
        desc=description,
        total=total,
        disable=not log.isEnabledFor(logging.INFO),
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


def show_messages() -> None:
    """Print our messages and progress bars, unless the program has set our log's level itself."""
    if log.level == logging.NOTSET:
        log.setLevel(logging.INFO)
        log.addHandler(_AboveBars())
        log.propagate = False


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(printable(self.format(record)), file=sys.stdout)
        sys.stdout.flush()


def printable(text: str) -> str:
    """Text whose file names cannot steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


show_messages()

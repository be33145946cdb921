"""Pictures that are the same but for a mirror, a JPEG's noise or their size."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_SIDE = 16
_SHARE_OF_CONTRAST, _LEAST, _MOST = 0.15, 0.5, 5.0  # The difference allowed, in grey levels.


def signature(picture: Image.Image) -> bytes:
    """A small grey copy, and the mean colour."""
    grey = picture.convert("L").resize((_SIDE, _SIDE), Image.Resampling.BOX)
    return grey.tobytes() + picture.convert("RGB").resize((1, 1), Image.Resampling.BOX).tobytes()


class NearCopies:
    """Finds a picture's near copies among many, by their signatures."""

    def __init__(self, signatures: Iterable[bytes]) -> None:
        self._rows = np.frombuffer(b"".join(signatures), np.uint8).reshape(-1, _SIDE**2 + 3)
        bands = _bands(self._rows)
        self._order = bands.mean(axis=1).argsort()
        self._bands = bands[self._order]
        self._means = self._bands.mean(axis=1)

    def of(self, signature: bytes) -> list[int]:
        row = np.frombuffer(signature, np.uint8)
        grey, bands = row[:-3].reshape(_SIDE, _SIDE).astype(np.float32), _bands(row[None])[0]
        allowed = np.clip(_SHARE_OF_CONTRAST * grey.std(), _LEAST, _MOST)
        # Averages differ no more than their pixels do, so they rule out nearly all, cheaply.
        start, stop = self._means.searchsorted([bands.mean() - allowed, bands.mean() + allowed])
        close = np.square(self._bands[start:stop] - bands).mean(axis=1) <= allowed**2
        numbers = self._order[start:stop][close]
        rows = self._rows[numbers].astype(np.float32)
        others = rows[:, :-3].reshape(-1, _SIDE, _SIDE)
        errors = np.square(others - np.stack([grey, grey[:, ::-1]])[:, None])
        # A small thing before a fixed backdrop changes few pixels, but those a lot.
        alike = (errors.mean(axis=(2, 3)) <= allowed**2) & (errors <= (5 * allowed) ** 2).all(
            axis=(2, 3)
        )
        same_colour = np.abs(rows[:, -3:] - row[-3:]).max(axis=1, initial=0) <= 3
        return sorted(numbers[alike.any(axis=0) & same_colour].tolist())

    def groups(self, most: int) -> Iterator[list[int]]:
        """Pictures joined by chains of near copies. Groups of more than `most` are left out."""
        seen: set[int] = set()
        large: set[int] = set()
        for first in range(len(self._rows)):
            if first in seen or first in large:
                continue
            group, waiting = {first}, [first]
            while waiting and len(group) <= most and large.isdisjoint(group):
                new = set(self.of(self._rows[waiting.pop()].tobytes())) - group - seen
                group |= new
                waiting += new
            if len(group) > most or not large.isdisjoint(group):
                large |= group
            else:
                seen |= group
                yield sorted(group)

    def distinct(self) -> Iterator[int]:
        """Each picture that is no near copy of one that was given before it."""
        copies: set[int] = set()
        for number, row in enumerate(self._rows):
            if number not in copies:
                copies.update(self.of(row.tobytes()))
                yield number


def _bands(rows: NDArray[np.uint8]) -> NDArray[np.float32]:
    """The means of eight horizontal bands, which a mirror leaves as they are."""
    bands = rows[:, :-3].reshape(len(rows), 8, _SIDE**2 // 8)
    return np.asarray(bands.mean(axis=2, dtype=np.float32))

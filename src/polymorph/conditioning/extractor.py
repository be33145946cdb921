"""What every kind of conditioning implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from polymorph.config.architecture import Plane

Size = tuple[int, int]  # Width, height.
Map = NDArray[np.uint8]


class Extractor(ABC):
    """Φ of Sensorium's section 3: from a picture to the content that is kept.

    To bring your own, set `name` and `planes`, and write `__call__`.
    """

    name: str
    planes: tuple[Plane, ...] = (Plane(),)

    @abstractmethod
    def __call__(self, picture: Image.Image, size: Size) -> Sequence[Map]:
        """One `(height, width)` map for each plane. A first map of zeros means nothing was found.

        `picture` is grey or RGB, of `size`'s aspect, and often larger.
        """


def left_right_pairs(names: Sequence[str], first_id: int = 0) -> tuple[tuple[int, int], ...]:
    """The ids that trade places under a flip, from names such as `left_eye` or `l_brow`."""
    words = [tuple(name.lower().replace("-", " ").replace("_", " ").split()) for name in names]
    other = {"left": "right", "l": "r"}
    mirrored = [tuple(other.get(word, word) for word in name) for name in words]
    return tuple(
        (first_id + i, first_id + words.index(twin))
        for i, twin in enumerate(mirrored)
        if twin != words[i] and twin in words
    )


def point_map(points: Iterable[tuple[int, float, float]], size: Size) -> Map:
    """Keypoints (number from 1, x, y), with coordinates from 0 to 1, as one plane."""
    plane = np.zeros(size[::-1], np.uint8)
    for number, x, y in points:
        if 0 <= x < 1 and 0 <= y < 1:
            plane[int(y * size[1]), int(x * size[0])] = number
    return plane


def resize_labels(labels: Map, size: Size) -> Map:
    """Class ids are never blended."""
    return np.asarray(Image.fromarray(labels).resize(size, Image.Resampling.NEAREST))

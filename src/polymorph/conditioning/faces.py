"""FFHQ's landmark crop (Karras et al. 2018, appendix C), which a face parent expects."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from polymorph.conditioning.landmarkers import Landmarker
from polymorph.conditioning.people import FACE

LARGEST = 2048
Points = NDArray[np.float64]


class FaceAligner:
    def __init__(self) -> None:
        self.find = Landmarker("face")

    def __call__(self, picture: Image.Image) -> list[Image.Image]:
        """An upright square for each face, from left to right, at the photo's own scale."""
        return [cut_out(picture, face_square(face[:, :2])) for face in self.find(picture)]


def face_square(face: Points) -> Points:
    """The crop's corners `(4, 2)`: top left, bottom left, bottom right, top right."""

    def middle(*names: str) -> Points:
        mean: Points = face[[FACE[name] for name in names]].mean(axis=0)
        return mean

    # The person's right eye is on the picture's left.
    first, second = (middle(f"{side} eye outer", f"{side} eye inner") for side in ("right", "left"))
    eyes, across = (first + second) / 2, second - first
    down = middle("left mouth", "right mouth") - eyes
    x = across + np.array([down[1], -down[0]])
    x *= max(2.0 * np.hypot(*across), 1.8 * np.hypot(*down)) / np.hypot(*x)
    y, centre = np.array([-x[1], x[0]]), eyes + 0.1 * down
    return np.stack([centre - x - y, centre - x + y, centre + x + y, centre + x - y])


def cut_out(picture: Image.Image, corners: Points) -> Image.Image:
    """Beyond the photo's edge, the square is filled with a blurred reflection, as in FFHQ."""
    shrink = max(1, int(np.hypot(*(corners[3] - corners[0])) / LARGEST * 2))
    picture, corners = picture.reduce(shrink), corners / shrink
    side = max(1, round(np.hypot(*(corners[3] - corners[0]))))
    low, high = (
        np.floor(corners.min(axis=0)).astype(int) - 2,
        np.ceil(corners.max(axis=0)).astype(int) + 2,
    )
    start = low.clip(0, np.array(picture.size) - 1)
    stop = high.clip(start + 1, picture.size)
    inside = picture.crop((*start.tolist(), *stop.tolist()))
    before, after = (start - low).clip(0), (high - stop).clip(0)
    padding = [(before[1], after[1]), (before[0], after[0]), (0, 0)]
    pixels = np.asarray(inside)
    canvas = Image.fromarray(np.pad(pixels, padding[: pixels.ndim], mode="symmetric"))
    canvas = canvas.filter(ImageFilter.GaussianBlur(0.02 * side))
    canvas.paste(inside, tuple(before.tolist()))
    quad = (corners - start + before).flatten().tolist()
    return canvas.transform((side, side), Image.Transform.QUAD, quad, Image.Resampling.BICUBIC)

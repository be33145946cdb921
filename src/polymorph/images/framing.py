"""Where a model's picture lies in a photograph: cutting it out, and pasting a result back.

Corners are `(4, 2)` in the photograph's pixels: top left, bottom left, bottom right, top right.
"""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter, ImageStat

from polymorph.images.pictures import Box, Cut

LARGEST = 2048
FEATHER = 0.12  # Of a pasted picture's side.

Points = NDArray[np.float64]


def corners_of(size: tuple[int, int], crop: Cut) -> Points:
    """Of what `pictures.square` gives."""
    photo = np.array(size)
    if isinstance(crop, Box):
        start, sides = np.array(crop[:2]), crop.side * np.ones(2)
    else:
        sides = {"centre": photo.min(), "pad": photo.max()}.get(crop, photo) * np.ones(2)
        start = np.trunc((photo - sides) / 2)
    corners: Points = start + sides * [[0, 0], [0, 1], [1, 1], [1, 0]]
    return corners


def square_around(centre: Points, x: Points) -> Points:
    """`x` leads from the centre to the middle of the right side."""
    y = np.array([-x[1], x[0]])
    return np.stack([centre - x - y, centre - x + y, centre + x + y, centre + x - y])


def cut_out(picture: Image.Image, corners: Points) -> Image.Image:
    """Beyond the photo's edge the square holds a reflection, which blurs and fades, as in FFHQ."""
    shrink = max(1, int(np.hypot(*(corners[3] - corners[0])) / LARGEST * 2))
    picture, corners = picture.reduce(shrink), corners / shrink
    side = max(1, round(np.hypot(*(corners[3] - corners[0]))))
    low, high = (
        np.floor(corners.min(axis=0)).astype(int) - 2,
        np.ceil(corners.max(axis=0)).astype(int) + 2,
    )
    start = low.clip(0, np.array(picture.size) - 1)
    stop = high.clip(start + 1, picture.size)
    pixels = np.asarray(picture.crop((*start.tolist(), *stop.tolist())))
    before, after = (start - low).clip(0), (high - stop).clip(0)
    padding = [(before[1], after[1]), (before[0], after[0]), (0, 0)]
    canvas = Image.fromarray(np.pad(pixels, padding[: pixels.ndim], mode="symmetric"))
    x, y = (
        np.maximum(before[i] - np.arange(n), np.arange(n) - (n - 1 - after[i]))
        for i, n in enumerate(canvas.size)
    )
    beyond = np.maximum(x, y[:, None]) / side
    median = Image.new(canvas.mode, canvas.size, tuple(ImageStat.Stat(canvas).median))
    canvas.paste(canvas.filter(ImageFilter.GaussianBlur(0.02 * side)), mask=_mask(beyond / 0.06))
    canvas.paste(median, mask=_mask(beyond / 0.3))
    quad = (corners - start + before).flatten().tolist()
    return canvas.transform((side, side), Image.Transform.QUAD, quad, Image.Resampling.BICUBIC)


def paste(photo: Image.Image, result: Image.Image, corners: Points) -> Image.Image:
    """The result fades into the photograph, except along sides where the photograph ends."""
    axes = np.stack([corners[3] - corners[0], corners[1] - corners[0]], axis=1)
    width, height = (max(1, round(min(side, 2 * LARGEST))) for side in np.hypot(*axes))
    middles = (corners + np.roll(corners, -1, axis=0)) / 2
    left, bottom, right, top = ((middles < 1) | (middles > np.array(photo.size) - 1)).any(axis=1)
    x, y = ((np.arange(n) + 0.5) / n for n in (width, height))
    inside = np.minimum(
        np.minimum(x + left, 1 - x + right), np.minimum(y + top, 1 - y + bottom)[:, None]
    )
    patch = result.convert("RGB").resize((width, height), Image.Resampling.LANCZOS)
    back = np.diag([width, height]) @ np.linalg.inv(axes)
    matrix = np.column_stack([back, -back @ corners[0]]).flatten().tolist()
    patch, mask = (
        each.transform(photo.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
        for each in (patch, _mask(inside / FEATHER))
    )
    return Image.composite(patch, photo.convert("RGB"), mask)


def _mask(ramp: Points) -> Image.Image:
    ramp = ramp.clip(0, 1)
    return Image.fromarray((255 * ramp**2 * (3 - 2 * ramp)).round().astype(np.uint8))

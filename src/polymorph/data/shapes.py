"""A procedural dataset with known poses, part masks and keypoints.

Mushrooms, houses and bottles draw their pose, size and hue from the same ranges, and each has a
top and a base. Only their shapes differ.
"""

import colorsys
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from polymorph.runtime.randomness import derive_seed

CLASSES = ("background", "top", "base")
COUNTS = {"train": 2000, "val": 300}
MAX_ANGLE = 60  # Degrees either side of upright.

_Outline = list[tuple[float, float]]


def _box(half_width: float, top: float, bottom: float) -> _Outline:
    return [(-half_width, top), (half_width, top), (half_width, bottom), (-half_width, bottom)]


_DOME = [(0.8 * math.cos(a), 0.08 - 0.75 * math.sin(a)) for a in np.linspace(0, math.pi, 24)]
_OUTLINES: dict[str, tuple[_Outline, _Outline]] = {  # Top and base; y points down.
    "house": ([(-0.8, -0.08), (0, -0.84), (0.8, -0.08)], _box(0.5, -0.08, 0.64)),
    "mushroom": (_DOME, _box(0.25, 0.08, 0.76)),
    "bottle": (
        _box(0.22, -0.86, -0.32),
        [(-0.22, -0.32), (0.22, -0.32), *_box(0.38, -0.1, 0.8)[1:], (-0.38, -0.1)],
    ),
}
DOMAINS = tuple(_OUTLINES)


def keypoints(domain: str) -> _Outline:
    """The apex, the top's two lower corners, the point between them, and the base's corners."""
    top, base = (np.array(outline) for outline in _OUTLINES[domain])
    (wide, joint), (narrow, foot) = top.max(axis=0), base.max(axis=0)
    corners = [(-wide, joint), (wide, joint), (0, joint), (-narrow, foot), (narrow, foot)]
    return [(0, top[:, 1].min()), *corners]


@dataclass(frozen=True)
class Shape:
    picture: Image.Image
    mask: NDArray[np.uint8]
    angle: float  # Degrees clockwise.
    points: NDArray[np.float64]  # Its `keypoints`, from 0 to 1.


def draw(domain: str, split: str, index: int, size: int = 32) -> Shape:
    rng = np.random.default_rng(derive_seed("shapes", domain, split, index))
    angle, scale, hue = rng.uniform(-MAX_ANGLE, MAX_ANGLE), rng.uniform(0.8, 1), rng.uniform()
    shift = rng.uniform(-0.08, 0.08, 2)
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    placement = scale * np.array([[cos, sin], [-sin, cos]])

    fine = 4  # Drawing larger and averaging smooths the edges.
    canvas = Image.new("L", (size * fine, size * fine))
    for part, outline in enumerate(_OUTLINES[domain], start=1):
        points = (np.array(outline) @ placement + shift + 1) * (size * fine / 2)
        ImageDraw.Draw(canvas).polygon(points.flatten().tolist(), fill=part)
    coverage = np.eye(3)[np.asarray(canvas)].reshape(size, fine, size, fine, 3).mean(axis=(1, 3))
    colours = [
        (0.1, 0.1, 0.12),
        colorsys.hsv_to_rgb(hue, 0.9, 0.9),
        colorsys.hsv_to_rgb(hue, 0.3, 1),
    ]
    pixels = (coverage @ np.array(colours) * 255).round().astype(np.uint8)
    mask = coverage.argmax(axis=2).astype(np.uint8)
    marks = (np.array(keypoints(domain)) @ placement + shift + 1) / 2
    return Shape(Image.fromarray(pixels), mask, angle, marks)

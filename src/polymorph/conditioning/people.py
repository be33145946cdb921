"""Conditioning from people: body keypoints, and face landmarks with head pose."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from polymorph.conditioning.extractor import Extractor, Map, Size, left_right_pairs, point_map
from polymorph.conditioning.landmarkers import Landmarker
from polymorph.config.architecture import Plane


def _paired(points: dict[str, tuple[int, int]]) -> dict[str, int]:
    sides = ("left", "right")
    return {
        f"{side} {name}": i
        for name, pair in points.items()
        for side, i in zip(sides, pair, strict=True)
    }


# COCO's 17 keypoints, as MediaPipe numbers them.
BODY = {"nose": 0} | _paired(
    {
        "eye": (2, 5),
        "ear": (7, 8),
        "shoulder": (11, 12),
        "elbow": (13, 14),
        "wrist": (15, 16),
        "hip": (23, 24),
        "knee": (25, 26),
        "ankle": (27, 28),
    }
)
# A sparse choice from MediaPipe's face mesh. Left and right are the person's own.
FACE = {"forehead": 10, "nose": 1, "upper lip": 13, "lower lip": 14, "chin": 152} | _paired(
    {
        "eye outer": (263, 33),
        "eye inner": (362, 133),
        "brow": (334, 105),
        "mouth": (291, 61),
        "cheek": (454, 234),
        "jaw": (397, 172),
    }
)


def _points_plane(points: dict[str, int]) -> Plane:
    return Plane("points", len(points), left_right_pairs(list(points), first_id=1))


def _draw(
    found: list[NDArray[np.float64]], points: dict[str, int], picture: Image.Image, size: Size
) -> Map:
    visible = (
        (number, x / picture.width, y / picture.height)
        for each in found
        for number, (x, y, _, visibility) in enumerate(each[list(points.values())], start=1)
        if visibility > 0.5
    )
    return point_map(visible, size)


class Body(Extractor):
    planes = (_points_plane(BODY),)

    def __init__(self, model: str | None = None, device: str = "cpu") -> None:
        self.name, self.find = f"body={model}" if model else "body", Landmarker("pose", model)

    def __call__(self, picture: Image.Image, size: Size) -> list[Map]:
        return [_draw(self.find(picture), BODY, picture, size)]


class Face(Extractor):
    """Landmarks, and over each face's box its yaw, roll and pitch."""

    planes = (_points_plane(FACE), Plane(signed=True), Plane(signed=True), Plane())

    def __init__(self, model: str | None = None, device: str = "cpu") -> None:
        self.name, self.find = f"face={model}" if model else "face", Landmarker("face", model)

    def __call__(self, picture: Image.Image, size: Size) -> list[Map]:
        found = self.find(picture)
        pose = np.zeros((3, *size[::-1]), np.uint8)
        pose[:2] = 128
        for face in found:
            corners = np.array([face[:, :2].min(axis=0), face[:, :2].max(axis=0)])
            left, top, right, bottom = (
                (corners * size / picture.size).round().clip(0).astype(int).flat
            )
            pose[:, top:bottom, left:right] = (128 + 127 * head_pose(face)).round()[:, None, None]
        return [_draw(found, FACE, picture, size), *pose]


def head_pose(face: NDArray[np.float64]) -> NDArray[np.float64]:
    """The sines of yaw, roll and pitch, from the face's own axes."""
    across = face[FACE["left cheek"], :3] - face[FACE["right cheek"], :3]
    down = face[FACE["chin"], :3] - face[FACE["forehead"], :3]
    across, down = across / np.linalg.norm(across), down / np.linalg.norm(down)
    return np.array([across[2], across[1], down[2]])

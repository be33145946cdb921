"""MediaPipe's face and body landmarkers."""

import os
import weakref
from pathlib import Path
from threading import Lock
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from polymorph.errors import PolymorphError, missing_extra
from polymorph.runtime.files import cache_folder

_URL = "https://storage.googleapis.com/mediapipe-models/{0}_landmarker/{1}/float16/1/{1}.task"
_FILES = {"face": "face_landmarker", "pose": "pose_landmarker_full"}
MOST_PEOPLE = 20


class Landmarker:
    """Finds every face, or every body. `model` is a `.task` file, by default Google's own."""

    def __init__(self, kind: Literal["face", "pose"], model: str | None = None) -> None:
        try:
            import mediapipe
            from mediapipe.tasks.python import BaseOptions, vision
        except ImportError as error:
            raise missing_extra(f"Finding {kind} landmarks", "conditioning") from error
        self.kind, self._mediapipe, self._lock = kind, mediapipe, Lock()
        path = _model_file(kind, model)
        base = BaseOptions(model_asset_buffer=path.read_bytes())
        try:
            if kind == "face":
                options = vision.FaceLandmarkerOptions(base, num_faces=MOST_PEOPLE)
                self._task = vision.FaceLandmarker.create_from_options(options)
            else:
                options = vision.PoseLandmarkerOptions(base, num_poses=MOST_PEOPLE)
                self._task = vision.PoseLandmarker.create_from_options(options)
        except (RuntimeError, ValueError, OSError) as error:
            raise PolymorphError(f"MediaPipe cannot run {path}: {error}") from error
        weakref.finalize(self, self._task.close)  # Left to itself, it closes too late, and noisily.

    def __call__(self, picture: Image.Image) -> list[NDArray[np.float64]]:
        """Each one found, from the left: `(N, 4)` x, y and depth in pixels, and visibility."""
        pixels = np.array(picture.convert("RGB"))
        with self._lock:
            result = self._task.detect(
                self._mediapipe.Image(self._mediapipe.ImageFormat.SRGB, pixels)
            )
        scale = (picture.width, picture.height, picture.width, 1)
        found = [
            np.array(list(map(_row, each))) * scale
            for each in getattr(result, f"{self.kind}_landmarks")
        ]
        return sorted(found, key=lambda points: points[:, 0].mean())


def _row(point: Any) -> tuple[float, float, float, float]:
    return point.x, point.y, point.z, 1.0 if point.visibility is None else point.visibility


def _model_file(kind: str, model: str | None) -> Path:
    name = _FILES[kind]
    folder = Path(os.environ.get("POLYMORPH_MEDIAPIPE") or cache_folder() / "mediapipe")
    path = Path(model).expanduser() if model else folder / f"{name}.task"
    if model and not path.is_file():
        raise PolymorphError(f"There is no MediaPipe model file {model}.")
    if not path.is_file():
        url = _URL.format(kind, name)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(url, str(path))
        except OSError as error:
            raise PolymorphError(
                f"MediaPipe's {kind} model could not be downloaded ({error}). "
                f"Fetch {url} elsewhere and copy it to {path}."
            ) from error
    return path

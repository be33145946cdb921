"""Named points, marked on a few samples and found on all others."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import torch
from pydantic import FiniteFloat, TypeAdapter, ValidationError
from torch import Tensor

from polymorph.apps import pixels
from polymorph.errors import PolymorphError
from polymorph.models.generator import Generator, Scene
from polymorph.ops.maps import centres
from polymorph.runtime import limits

SPREAD = 1 / 40  # Of a mark, as a share of the picture's side.

Marks = Mapping[int, Mapping[str, tuple[float, float]]]  # By seed and name: x, y from 0 to 1.


@dataclass(frozen=True)
class Pointer:
    """`find` takes a scene and the domain's images of it, and gives points `(B, K, 2)`."""

    find: Callable[[Scene, Tensor], Tensor]
    names: Sequence[str]
    domain: str


def read_points(path: str | Path, size: int) -> Marks:
    """From `{"SEED": {"NAME": [X, Y]}}` in a sample's pixels, or from COCO's keypoints."""
    try:
        record = json.loads(Path(path).read_bytes())
        record = _from_coco(record, size) if "annotations" in record else record
        kind = dict[int, dict[str, tuple[FiniteFloat, FiniteFloat] | None]]
        marks = TypeAdapter(kind).validate_python(record)
    except (ValueError, LookupError, TypeError, ArithmeticError, RecursionError) as error:
        cause = f"{type(error).__name__}: {error}"
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        raise PolymorphError(
            f'{path} must be JSON like {{"3": {{"nose": [15.5, 20]}}}}, where 3 is a seed, or COCO '
            f"keypoints of pictures named like 3.png. {cause}"
        ) from error
    places = [(s, name, xy) for s, named in marks.items() for name, xy in named.items() if xy]
    side = size if any(max(xy) > 1 for *_, xy in places) else 1
    found: dict[int, dict[str, tuple[float, float]]] = {}
    for seed, name, (x, y) in places:
        if not (0 <= x <= side and 0 <= y <= side):
            raise PolymorphError(
                f"{path}: {name} of seed {seed} is at {x:g}, {y:g}, outside a sample of {size} px."
            )
        found.setdefault(seed, {})[name] = (x / side, y / side)
    return found


def _from_coco(record: Any, size: int) -> dict[str, dict[str, tuple[float, float]]]:
    images, kinds = ({each["id"]: each for each in record[key]} for key in ("images", "categories"))
    marks: dict[str, dict[str, tuple[float, float]]] = {}
    for entry in record["annotations"]:
        image, numbers = images[entry["image_id"]], entry.get("keypoints", [])
        named = marks.setdefault(PureWindowsPath(image["file_name"]).stem, {})
        for i in range(0, len(numbers), 3):
            x, y, visibility = numbers[i : i + 3]
            if visibility:
                name = kinds[entry["category_id"]]["keypoints"][i // 3]
                named[name] = (x * size / image["width"], y * size / image["height"])
    return marks


def from_points(
    gan: Generator,
    marks: Marks,
    truncation: float = 1.0,
    domain: str | None = None,
    steps: int = 150,
    seed: int = 0,
) -> Pointer:
    """From points marked on a few of a domain's samples. A sample may lack some of the names."""
    source, size = domain or gan.domains[0], gan.resolution
    if not (names := list(dict.fromkeys(name for named in marks.values() for name in named))):
        raise PolymorphError("There are no marked points.")
    limits.check("Names of keypoints", len(names), limits.KEYPOINTS)
    limits.check("Marked samples", len(marks), limits.MARKED_SAMPLES)
    absent = (torch.nan, torch.nan)
    points = torch.tensor([[named.get(name, absent) for name in names] for named in marks.values()])
    scene, images = pixels.drawn(gan, marks, truncation, source)
    places = centres(images, size)[0]

    def nearness(points: Tensor) -> Tensor:
        """Log-weights `(B, K, pixels)`."""
        return -(points[:, :, None] - places).square().sum(dim=3) / (2 * SPREAD**2)

    wanted = nearness(points.to(images)).softmax(dim=2).nan_to_num()

    def loss(logits: Tensor) -> Tensor:
        return -(wanted * logits.flatten(2).log_softmax(dim=2)).sum() / wanted.sum()

    examples = pixels.features_of(gan, scene, images, source)
    network = pixels.learn(examples, len(names), loss, steps, seed)

    def find(scene: Scene, images: Tensor) -> Tensor:
        """The centre of the highest peak: a mean over all would fall between two eyes."""
        logits = network(pixels.features_of(gan, scene, images, source)).flatten(2)
        found: Tensor = (logits + nearness(places[logits.argmax(dim=2)]) / 4).softmax(2) @ places
        return found

    return Pointer(find, names, source)

"""One domain's folder, as index PNGs, for COCO's readers, or for YOLO's."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import yaml
from PIL import Image
from pycocotools import mask as run_lengths

from polymorph.apps.datasets.objects import Array, Piece, pieces
from polymorph.apps.outputs import Output
from polymorph.apps.tables import Table
from polymorph.data.masks import mask_picture

SPLITS = ("train", "val")

Classes = Mapping[int, str]
Entry = dict[str, Any]


@dataclass(frozen=True)
class Example:
    seed: int
    split: str
    doubtful: bool
    picture: Image.Image
    mask: Array | None
    points: Array | None  # `(K, 2)`, from 0 to 1.

    def pieces(self, specks: bool = False) -> list[Piece]:
        found = () if self.mask is None else pieces(self.mask)
        return [piece for piece in found if specks or not piece.specks]


class Format:
    """Writes the pictures and, in COCO's form, any keypoints. A subclass adds the masks."""

    own_files: Sequence[str] = ()

    def __init__(self, output: Output, domain: str, keypoints: Sequence[str] = ()) -> None:
        self.output, self.domain, self.keypoints = output, domain, keypoints
        self._images: dict[str, list[Entry]] = defaultdict(list)
        self._annotations: dict[tuple[str, str], list[Entry]] = defaultdict(list)
        self._boxes: list[tuple[int, int, list[int]]] = []

    def image_name(self, seed: int, split: str) -> str:
        return f"{seed}.png"

    def files(self, splits: Mapping[int, str]) -> Iterator[str]:
        """What it writes beside its folders of labels, for seeds in these splits."""
        yield from (f"{self.domain}/{name}" for name in self.own_files)
        yield from (f"{self.domain}/images/{self.image_name(*each)}" for each in splits.items())

    def add(self, example: Example) -> None:
        name, (width, height) = self.image_name(example.seed, example.split), example.picture.size
        self.output.picture(f"{self.domain}/images/{name}", example.picture)
        self._images[example.split].append(
            {"id": example.seed, "file_name": name, "width": width, "height": height}
            | {"doubtful": example.doubtful}
        )
        if example.points is not None:
            self._annotate("keypoints", example, _keypoints(example.points, example.mask, width))

    def finish(self, classes: Classes) -> None:
        if self.keypoints:
            names = {"name": self.domain, "keypoints": list(self.keypoints), "skeleton": []}
            self._write_coco("keypoints", [{"id": 1, **names}])

    def _annotate(self, kind: str, example: Example, entry: Entry) -> None:
        entries = self._annotations[kind, example.split]
        entries.append({"id": len(entries) + 1, "image_id": example.seed, **entry})

    def _write_coco(self, kind: str, categories: list[Entry]) -> None:
        for split in SPLITS:
            record = {
                "info": {"description": "Drawn and labelled by a Polymorph model"},
                "licenses": [],
                "categories": categories,
                "images": self._images[split],
                "annotations": self._annotations[kind, split],
            }
            self.output.text(f"{self.domain}/annotations/{kind}_{split}.json", json.dumps(record))


class IndexPNG(Format):
    own_files = ("boxes.csv",)

    def add(self, example: Example) -> None:
        super().add(example)
        if example.mask is not None:
            name = f"{self.domain}/masks/{example.seed}.png"
            self.output.picture(name, mask_picture(example.mask))
            self._boxes += ((example.seed, each.label, each.box()) for each in example.pieces())

    def finish(self, classes: Classes) -> None:
        super().finish(classes)
        if classes:
            header = ["seed", "class", "left", "top", "width", "height"]
            rows = [[str(seed), classes[c], *map(str, box)] for seed, c, box in self._boxes]
            self.output.text(f"{self.domain}/boxes.csv", Table(header, rows, 2).csv())


class COCO(Format):
    def add(self, example: Example) -> None:
        super().add(example)
        for piece in example.pieces(specks=True):
            self._annotate("instances", example, _instance(piece))

    def finish(self, classes: Classes) -> None:
        super().finish(classes)
        if classes:
            self._write_coco("instances", [{"id": i, "name": n} for i, n in classes.items() if i])


class YOLO(Format):
    """Ultralytics' polygons, from which its detectors take their boxes. It has no background."""

    own_files = ("data.yaml",)

    def image_name(self, seed: int, split: str) -> str:
        return f"{split}/{seed}.png"

    def add(self, example: Example) -> None:
        super().add(example)
        if example.mask is not None:
            lines = "".join(_yolo_line(piece) + "\n" for piece in example.pieces())
            self.output.text(f"{self.domain}/labels/{example.split}/{example.seed}.txt", lines)

    def finish(self, classes: Classes) -> None:
        super().finish(classes)
        if classes:
            record: Entry = {split: f"images/{split}" for split in SPLITS}
            record["names"] = {label - 1: name for label, name in classes.items() if label}
            self.output.text(f"{self.domain}/data.yaml", yaml.safe_dump(record, sort_keys=False))


FORMATS: dict[str, type[Format]] = {"png": IndexPNG, "coco": COCO, "yolo": YOLO}


def _yolo_line(piece: Piece) -> str:
    corners = (piece.outline() / piece.pixels.shape[::-1]).clip(0, 1)
    return " ".join([str(piece.label - 1), *(f"{value:.5f}" for value in corners.flat)])


def _instance(piece: Piece) -> Entry:
    encoded = run_lengths.encode(np.asfortranarray(piece.pixels, np.uint8))
    return {
        "category_id": piece.label,
        "segmentation": encoded | {"counts": encoded["counts"].decode()},
        "area": int(piece.pixels.sum()),
        "bbox": piece.box(),
        "iscrowd": int(piece.specks),
    }


def _keypoints(points: Array, mask: Array | None, size: int) -> Entry:
    """The object is all that is not background, or without masks the points' own box."""
    shown: Any = ((points >= 0) & (points <= 1)).all(axis=1)
    pixels = (points.astype(float) * size).round(2)
    if mask is not None and mask.any():
        entry = _instance(Piece(1, mask > 0))
    else:
        low, high = (np.clip(edge, 0, size) for edge in (pixels.min(axis=0), pixels.max(axis=0)))
        sides = (high - low).clip(min=1).round(2)
        entry = {"category_id": 1, "bbox": [*low, *sides], "area": sides.prod(), "iscrowd": 0}
    triples = ([*xy, 2] if seen else [0, 0, 0] for xy, seen in zip(pixels, shown, strict=True))
    flat = [number for triple in triples for number in triple]
    return entry | {"keypoints": flat, "num_keypoints": int(shown.sum())}

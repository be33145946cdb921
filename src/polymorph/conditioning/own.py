"""Maps that users bring, in `masks/` or `maps/` beside `images/`. These get the map as picture."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from polymorph.conditioning.extractor import Extractor, Map, Size, left_right_pairs, resize_labels
from polymorph.config.architecture import Plane
from polymorph.images.pictures import UnreadablePictureError
from polymorph.images.reading import UNLABELLED


class OwnMasks(Extractor):
    """Class ids, such as `polymorph masks` writes."""

    name = "masks"

    def __init__(self, plane: Plane) -> None:
        self.planes = (plane,)

    @staticmethod
    def from_classes(classes: Sequence[str]) -> "OwnMasks":
        return OwnMasks(Plane("labels", len(classes), left_right_pairs(classes)))

    def __call__(self, picture: Image.Image, size: Size) -> list[Map]:
        labels = np.asarray(picture)
        highest = labels.max(initial=0, where=labels != UNLABELLED)
        if highest >= self.planes[0].classes:
            raise UnreadablePictureError(f"its mask has the id {highest}, which is no class")
        return [resize_labels(labels, size)]


class OwnMaps(Extractor):
    """Any dense quantity as a grey or colour picture, such as rendered depth or normals."""

    name = "maps"
    planes = (Plane(),) * 3

    def __call__(self, picture: Image.Image, size: Size) -> list[Map]:
        resized = picture.convert("RGB").resize(size, Image.Resampling.BILINEAR)
        return [np.asarray(band) for band in resized.split()]

"""Maps that users bring, in `masks/` or `maps/` beside `images/`. These get the map as picture."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from polymorph.architecture import Plane
from polymorph.conditioning.extractor import Extractor, Map, Size, left_right_pairs, resize_labels
from polymorph.errors import PolymorphError
from polymorph.images import UnreadablePictureError


class OwnMasks(Extractor):
    """Class ids, such as `polymorph masks` writes."""

    name = "masks"

    def __init__(self, plane: Plane) -> None:
        self.planes = (plane,)

    @staticmethod
    def from_classes(classes: Sequence[str]) -> "OwnMasks":
        if not classes:
            raise PolymorphError(
                "Your own masks need a classes.json beside the domains' folders, "
                'such as {"0": "background", "1": "hair"}.'
            )
        return OwnMasks(Plane("labels", len(classes), left_right_pairs(classes)))

    def __call__(self, picture: Image.Image, size: Size) -> list[Map]:
        labels = np.asarray(picture)
        if labels.max() >= self.planes[0].classes:
            raise UnreadablePictureError(f"its mask has the id {labels.max()}, which is no class")
        return [resize_labels(labels, size)]


class OwnMaps(Extractor):
    """Any dense quantity as a grey or colour picture, such as rendered depth or normals."""

    name = "maps"
    planes = (Plane(),) * 3

    def __call__(self, picture: Image.Image, size: Size) -> list[Map]:
        resized = picture.convert("RGB").resize(size, Image.Resampling.BILINEAR)
        return [np.asarray(band) for band in resized.split()]

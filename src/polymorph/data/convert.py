"""From a source file to what a model sees. `prepare`, `translate` and the studio share this."""

from collections.abc import Mapping
from dataclasses import dataclass

from PIL import Image

from polymorph.conditioning.conditioner import Conditioner
from polymorph.conditioning.faces import FaceAligner
from polymorph.data.masks import read_mask
from polymorph.data.sources import Source
from polymorph.images import pictures
from polymorph.images.framing import Points, corners_of, cut_out
from polymorph.images.pictures import WHITE, Background, Cut, UnreadablePictureError
from polymorph.images.reading import Reading


@dataclass(frozen=True)
class Converted:
    """A picture at the model's size, with its conditioning planes."""

    picture: Image.Image
    planes: list[Image.Image]
    enlarged: bool
    corners: Points  # Of its place in the source picture.
    source_size: tuple[int, int]


class Converter:
    """Crops, resizes and extracts conditioning, in the one way that a dataset or model records."""

    def __init__(
        self,
        size: int,
        crop: Cut,
        conditioner: Conditioner | None = None,
        faces_only: bool = True,
        background: Background = lambda: WHITE,
    ) -> None:
        self.background = background
        self.size, self.crop, self.conditioner = size, crop, conditioner
        self.own_maps = conditioner.own_maps if conditioner else []
        self.faces_only = faces_only  # Else a picture without a face gives its centre.
        self._aligner = FaceAligner() if crop == "face" else None

    def read(self, source: Source, reading: Reading) -> list[Converted]:
        """One result, or one for each face."""
        picture = pictures.read_picture(source.picture.read(), reading.pictures, self.background)
        own = {}
        for name in self.own_maps:
            if not source.maps or name not in source.maps:
                raise UnreadablePictureError(f"it has no file of the same name in {name}/")
            content = source.maps[name].read()
            if name == "masks" and reading.masks:
                own[name] = read_mask(content, reading.masks)
            else:
                own[name] = pictures.read_picture(content, reading.maps)
        return self.convert(picture, own)

    def convert(
        self, picture: Image.Image, own: Mapping[str, Image.Image] | None = None
    ) -> list[Converted]:
        own = own or {}
        for name, own_map in own.items():
            if own_map.size != picture.size:
                raise UnreadablePictureError(
                    f"it is {picture.width}×{picture.height}, "
                    f"but its file in {name}/ is {own_map.width}×{own_map.height}"
                )
        own = {name: pictures.square(own_map, self.crop, None) for name, own_map in own.items()}
        if places := self.places(picture):
            return [self.cut(picture, corners, own) for corners in places]
        if self.faces_only:
            raise UnreadablePictureError("no face was found in it")
        return Converter(self.size, "centre", self.conditioner).convert(picture)

    def places(self, picture: Image.Image) -> list[Points]:
        return self._aligner(picture) if self._aligner else [corners_of(picture.size, self.crop)]

    def cut(
        self, picture: Image.Image, corners: Points, own: Mapping[str, Image.Image] | None = None
    ) -> Converted:
        """At one of `places`."""
        if self._aligner:
            frame = cut_out(picture, corners)
        else:
            frame = pictures.square(picture, self.crop, self.background)
        resized = pictures.resize(frame, self.size)
        planes = self.conditioner(frame, resized.size, own or {}) if self.conditioner else []
        return Converted(resized, planes, min(frame.size) < self.size, corners, picture.size)

"""The heads of Oxford-IIIT Pet (Parkhi, Vedaldi, Zisserman and Jawahar; CC BY-SA 4.0)."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from PIL import Image

from polymorph.errors import PolymorphError
from polymorph.images.pictures import decode
from polymorph.runtime.files import cache_folder
from polymorph.runtime.progress import log

MARGIN = 1.3  # The boxes are tight, and cut into the ears.


@dataclass(frozen=True)
class Head:
    name: str
    species: str
    file: Path
    box: tuple[float, ...]  # Left, top, right and bottom.

    def picture(self) -> Image.Image:
        """A square around the box, moved and shrunk as far as it must be to stay in the photo."""
        photo, (left, top, right, bottom) = decode(self.file.read_bytes()), self.box
        side = round(min(MARGIN * max(right - left, bottom - top), *photo.size))
        x = round(min(max(0, (left + right - side) / 2), photo.width - side))
        y = round(min(max(0, (top + bottom - side) / 2), photo.height - side))
        return photo.convert("RGB").crop((x, y, x + side, y + side))


def heads() -> list[Head]:
    """Of the half of the photos that have boxes."""
    folder, found = _downloaded(), []
    for path in sorted(folder.glob("annotations/xmls/*.xml")):
        for i, pet in enumerate(ElementTree.parse(path).iterfind("object")):
            box = (float(pet.findtext(f"bndbox/{e}", "")) for e in ("xmin", "ymin", "xmax", "ymax"))
            photo = folder / "images" / f"{path.stem}.jpg"
            found.append(Head(f"{path.stem}-{i}", pet.findtext("name", ""), photo, tuple(box)))
    return found


def _downloaded() -> Path:
    """The folder gets its name last, since torchvision takes a half-unpacked one for whole."""
    folder = cache_folder() / "oxford-iiit-pet"
    if not folder.is_dir():
        from torchvision.datasets import OxfordIIITPet

        partial = cache_folder() / "downloading" / folder.name
        shutil.rmtree(partial / "annotations", ignore_errors=True)
        log.info("Downloading Oxford-IIIT Pet, which is 800 MB.")
        try:
            OxfordIIITPet(partial.parent, download=True)
        except (OSError, RuntimeError) as error:
            raise PolymorphError(
                f"Oxford-IIIT Pet could not be downloaded ({error}). Connect to the internet, or "
                f"unpack its images.tar.gz and annotations.tar.gz into {folder}."
            ) from error
        for archive in partial.glob("*.tar.gz"):
            archive.unlink()
        partial.rename(folder)
    return folder

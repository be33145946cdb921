"""Free segmentation labels: the parent's masks, moved by each domain's morph map (section 4.3)."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from polymorph.apps.labellers import Labeller
from polymorph.apps.morphing import Nudge, Reshape
from polymorph.apps.outputs import Output
from polymorph.apps.sampling import GRID, NamedLatents
from polymorph.data.masks import PALETTE
from polymorph.errors import PolymorphError
from polymorph.images import sheets
from polymorph.models.generator import Generator
from polymorph.models.polymorphic import polymorphic
from polymorph.ops.warp import warp_labels


@dataclass(frozen=True)
class Labelled:
    """Aligned images `(B, C, H, W)` and their class ids `(B, H, W)`, by domain."""

    images: dict[str, Tensor]
    masks: dict[str, Tensor]

    def grid(self, columns: int = 8) -> Image.Image:
        """Each domain's images, tinted by their masks."""
        return sheets.grid(
            {
                domain: list(map(overlay, images[:columns], self.masks[domain]))
                for domain, images in self.images.items()
            }
        )


def mask_picture(mask: Tensor) -> Image.Image:
    """An index PNG's picture: its values are the ids, and its palette only shows them."""
    picture = Image.fromarray(mask.byte().cpu().numpy())
    picture.putpalette([channel for colour in PALETTE for channel in colour])
    return picture


def overlay(image: Tensor, mask: Tensor) -> Image.Image:
    return Image.blend(
        sheets.to_picture(image).convert("RGB"), mask_picture(mask).convert("RGB"), 0.5
    )


@torch.no_grad()
def label(gan: Generator, labeller: Labeller, w: Tensor, nudges: Sequence[Nudge] = ()) -> Labelled:
    """The images of `w` with their masks. `nudges` move the children's masks, not their images."""
    polymorphic(gan, "morph maps to move masks with")
    scene, (parent, *children) = gan.scene(gan.styles(w)), gan.domains
    images = {domain: gan.draw(scene, domain).clamp(-1, 1) for domain in gan.domains}
    masks = {parent: labeller.label(scene, images[parent])}
    for child in children:
        masks[child] = warp_labels(masks[parent], Reshape(nudges=nudges).morph(gan, scene, child))
    return Labelled(images, masks)


def write_masks(
    gan: Generator,
    labeller: Labeller,
    out: str | Path,
    seeds: Sequence[int] = range(100),
    truncation: float = 1.0,
    nudges: Sequence[Nudge] = (),
) -> Path:
    """Write `<domain>/images/`, `<domain>/masks/` and `classes.json`, and return `grid.png`."""
    output, highest = claim_masks(gan, out, seeds), 0
    latents = NamedLatents.from_seeds(gan, seeds, truncation)
    for batch, (names, w) in enumerate(latents.batches(gan.batch_size)):
        labelled = label(gan, labeller, w, nudges)
        highest = max(highest, int(labelled.masks[gan.domains[0]].max()))
        for domain in gan.domains:
            pairs = zip(names, labelled.images[domain], labelled.masks[domain], strict=True)
            for name, image, mask in pairs:
                output.picture(f"{domain}/images/{name}.png", sheets.to_picture(image))
                output.picture(f"{domain}/masks/{name}.png", mask_picture(mask))
        if batch == 0:
            output.sheet(GRID, labelled.grid())
    classes = {i: f"class {i}" for i in range(highest + 1)} | dict(enumerate(labeller.classes))
    output.text("classes.json", json.dumps(classes, indent=1, ensure_ascii=False) + "\n")
    return output.folder / GRID


def claim_masks(gan: Generator, out: str | Path, seeds: Sequence[int]) -> Output:
    """Masks of two labellers must not mix, so the folder may hold none."""
    polymorphic(gan, "morph maps to move masks with")
    output = Output("masks", out)
    if any(any((output.folder / domain / "masks").glob("*")) for domain in gan.domains):
        raise PolymorphError(f"{out} already holds masks. Choose another folder, or remove it.")
    output.claim([GRID, "classes.json"])
    folders = [f"{domain}/{kind}" for domain in gan.domains for kind in ("images", "masks")]
    output.claim(NamedLatents.from_seeds(gan, seeds).files(folders))
    return output

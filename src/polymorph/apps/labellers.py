"""Three ways to label the parent's samples: a segmenter, labelled pictures, or painted samples."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from polymorph.conditioning.pretrained import Segments
from polymorph.data.masks import read_mask
from polymorph.data.sources import from_place
from polymorph.data.survey import survey
from polymorph.errors import PolymorphError
from polymorph.images import pictures
from polymorph.images.reading import UNLABELLED
from polymorph.images.sheets import from_bytes, to_picture, to_pixels
from polymorph.metrics.judges import Segmenter, train_network
from polymorph.models.generator import Generator, Scene
from polymorph.runtime.randomness import normal, seeded, stream


@dataclass(frozen=True)
class Labeller:
    """`label` takes a scene and the parent's images of it, and gives class ids `(B, H, W)`."""

    label: Callable[[Scene, Tensor], Tensor]
    classes: Sequence[str] = ()  # Names by id. Ids beyond them are named by their number.


def from_segmenter(
    segmenter: str | Callable[[Tensor], Tensor], classes: Sequence[str] = (), device: str = "auto"
) -> Labeller:
    """From a Hugging Face name, or a function of images to ids `(B, H, W)` or to class scores."""
    if isinstance(segmenter, str):
        model = Segments(segmenter, device)

        def segment(images: Tensor) -> Tensor:
            maps = [
                model(to_picture(image), (images.shape[3], images.shape[2]))[0] for image in images
            ]
            return torch.from_numpy(np.stack(maps))

        return from_segmenter(segment, model.classes)

    def label(scene: Scene, images: Tensor) -> Tensor:
        found = torch.as_tensor(segmenter(images))
        if found.ndim == 4:
            found = found[:, 0] if found.shape[1] == 1 else found.argmax(dim=1)
        wanted = (len(images), *images.shape[2:])
        if found.shape != wanted:
            raise PolymorphError(
                f"The segmenter gave masks of size {tuple(found.shape)}, not {wanted}."
            )
        ids = found.long()
        if (ids != found).any() or ids.min() < 0 or ids.max() > 255:
            raise PolymorphError("The segmenter must give whole class ids from 0 to 255.")
        return ids.to(images.device)

    return Labeller(label, classes)


def train_segmenter(
    pixels: Tensor,
    masks: Tensor,
    steps: int = 600,
    seed: int = 0,
    device: torch.device | str = "cpu",
) -> Segmenter:
    """A small U-Net, from uint8 images `(N, C, H, W)` and their ids `(N, H, W)`."""
    with seeded(seed, "segmenter"):
        network = Segmenter(pixels.shape[1], _class_count(masks)).to(device)
    rng = stream(seed, "segmenter")

    def loss_at(step: int) -> Tensor:
        chosen = torch.randint(len(pixels), (16,), generator=rng)
        # With noise, since it must carry over between real and generated images.
        noisy = from_bytes(pixels[chosen]) + 0.1 * normal(rng, 16, *pixels.shape[1:])
        ids = masks[chosen].to(device).long()
        return F.cross_entropy(network(noisy.to(device)), ids, ignore_index=UNLABELLED)

    train_network(network, loss_at, steps, 1e-2, "segmenter")
    return network


def from_labelled(gan: Generator, folder: str | Path, steps: int = 600, seed: int = 0) -> Labeller:
    """From real pictures of the parent domain in `images/`, with their masks in `masks/`."""
    crop: pictures.Crop = "pad" if gan.crop == "pad" else "centre"
    size = (gan.resolution, gan.resolution)
    images, masks = [], []
    with ExitStack() as stack:
        collection = from_place(folder, stack, keep_loose=True)
        pairs = [
            (s.picture, s.maps["masks"]) for s in collection.sources if s.maps and "masks" in s.maps
        ]
        if not pairs:
            raise PolymorphError(f"{folder} has no pictures in images/ with masks in masks/.")
        reading = survey(collection, ["masks"], replace(gan.reading, masks=None))
        assert reading.masks is not None
        for entry, mask_entry in pairs:
            with pictures.naming(entry.name):
                picture = pictures.read_picture(entry.read(), reading.pictures)
            with pictures.naming(mask_entry.name):
                mask = read_mask(mask_entry.read(), reading.masks)
            check_size(mask_entry.name, mask.size, picture.size, "its picture")
            picture = pictures.resize(pictures.square(picture, crop), gan.resolution)
            mask = pictures.square(mask, crop, fill=0).resize(size, Image.Resampling.NEAREST)
            images.append(to_pixels(pictures.with_channels(picture, gan.channels)))
            masks.append(to_pixels(mask)[0])
    network = train_segmenter(torch.stack(images), torch.stack(masks), steps, seed, gan.device)
    return from_segmenter(network, reading.masks.classes)


class _PixelClassifier(nn.Module):
    """A two-layer perceptron on each pixel's core features, after DatasetGAN.

    Its first layer acts on every level before upsampling, which gives the same sums in far less
    memory than upsampling thousands of channels.
    """

    def __init__(self, examples: Sequence[Tensor], classes: int, width: int = 64) -> None:
        super().__init__()
        self.scales = [u.std(dim=(0, 2, 3), keepdim=True) + 1e-3 for u in examples]
        self.levels = nn.ModuleList(nn.Conv2d(u.shape[1], width, 1) for u in examples)
        self.out = nn.Conv2d(width, classes, 1)

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        hidden = self.levels[0](features[0] / self.scales[0])
        for level, u, scale in zip(self.levels[1:], features[1:], self.scales[1:], strict=True):
            hidden = F.interpolate(hidden, u.shape[2:], mode="bilinear") + level(u / scale)
        logits: Tensor = self.out(F.relu(hidden))
        return logits


def from_painted(
    gan: Generator,
    masks: Mapping[int, Tensor],
    classes: Sequence[str] = (),
    truncation: float = 1.0,
    steps: int = 300,
    seed: int = 0,
) -> Labeller:
    """From class ids `(H, W)` painted on a few parent samples, by their seeds."""
    size = (gan.resolution, gan.resolution)
    if not masks:
        raise PolymorphError("There are no painted samples.")
    for name, mask in masks.items():
        check_size(f"of seed {name}", tuple(mask.shape[::-1]), size, "a sample")
    labels = _binary_as_ids(torch.stack(list(masks.values()))).long().to(gan.device)

    def inputs(scene: Scene, images: Tensor) -> list[Tensor]:
        return [*scene.features, images]

    with torch.no_grad():
        scene = gan.scene(gan.styles(gan.map(gan.latents(masks), truncation)), morphing=False)
        examples = inputs(scene, gan.draw(scene, gan.domains[0]).clamp(-1, 1))
    with seeded(seed, "pixel classifier"):
        network = _PixelClassifier(examples, _class_count(labels)).to(gan.device)

    def loss_at(step: int) -> Tensor:
        return F.cross_entropy(network(examples), labels, ignore_index=UNLABELLED)

    train_network(network, loss_at, steps, 1e-2, "pixel classifier")
    return Labeller(lambda scene, images: network(inputs(scene, images)).argmax(dim=1), classes)


def check_size(name: str, size: tuple[int, ...], wanted: tuple[int, ...], of: str) -> None:
    if size != wanted:
        found, right = ("×".join(map(str, each)) for each in (size, wanted))
        raise PolymorphError(f"The mask {name} has the size {found}, but {of} is {right}.")


def _ids(labels: Tensor) -> set[int]:
    return {each for mask in labels for each in mask.unique().tolist()}


def _binary_as_ids(labels: Tensor) -> Tensor:
    """Masks of black and white alone mean a background and one part."""
    return labels // 255 if _ids(labels) == {0, 255} else labels


def _class_count(labels: Tensor) -> int:
    ids = _ids(labels) - {UNLABELLED}
    if len(ids) < 2:
        raise PolymorphError(
            "The masks must show at least two classes, such as background and a part."
        )
    return max(ids) + 1

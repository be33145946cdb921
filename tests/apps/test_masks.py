import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import cli, refused, write_noise
from PIL import Image

import polymorph
from polymorph.apps import labellers, masks
from polymorph.apps.painted import find_truncation, painted_on, read_painted
from polymorph.checkpoints.model_file import ModelFile
from polymorph.data.masks import mask_picture
from polymorph.images.sheets import from_bytes, to_picture, to_pixels
from polymorph.metrics.alignment import iou, mean_iou
from polymorph.ops.silhouette import silhouette


def toe_and_heel(images):
    """Ids far apart, so that any blending would show."""
    return silhouette(images) * torch.where(torch.arange(32) < 16, 3, 9)


@pytest.fixture(scope="module")
def footwear():
    return polymorph.load("footwear")


def test_masks_follow_each_domains_shape_and_feed_prepare():
    Path("mine.py").write_text(
        "from polymorph.ops.silhouette import silhouette\nfind = lambda x: silhouette(x) * 9"
    )
    cli("masks", "footwear", "out", "--segmenter", "mine:find", "--seeds", "0-19")
    assert len(json.loads(Path("out/classes.json").read_text())) == 10
    for domain in ("sandal", "boot"):
        files = [
            [Image.open(f"out/{domain}/{kind}/{s}.png") for s in range(20)]
            for kind in ("images", "masks")
        ]
        images, ids = (torch.stack(list(map(to_pixels, each))) for each in files)
        assert files[1][0].mode == "P"
        assert ids.unique().tolist() == [0, 9]
        assert iou(ids[:, 0] > 0, silhouette(from_bytes(images))) > 0.75
    dataset = polymorph.prepare("out", "data", 32, conditioning=["masks"])
    assert dataset.counts["boot"] == 18
    assert dataset.train("boot")[0][1].unique().tolist() == [0, 9]
    assert "already holds masks" in refused("masks", "footwear", "out", "--segmenter", "mine:find")


@pytest.mark.parametrize("form", ["ids", "colours"])
def test_a_few_painted_samples_label_the_rest(footwear, form):
    Path("painted").mkdir()
    for seed, mask in enumerate(toe_and_heel(footwear.sample(range(5)).images["sneaker"])):
        picture = mask_picture(mask)
        (picture if form == "ids" else picture.convert("RGB")).save(f"painted/{seed}.png")
    painted, _ = read_painted("painted")
    labeller = labellers.from_painted(footwear, painted, steps=80)
    labelled = masks.label(footwear, labeller, footwear.sample(range(10, 30)).w)
    found, expected = labelled.masks["sneaker"], toe_and_heel(labelled.images["sneaker"])
    assert len(found.unique()) == 3
    assert mean_iou(found, expected) > 0.8 if form == "ids" else iou(found > 0, expected > 0) > 0.8


def test_labelled_real_pictures_train_a_segmenter(footwear):
    images = footwear.sample(range(16)).images["sneaker"]
    for kind, found in (
        ("images", map(to_picture, images)),
        ("masks", map(mask_picture, silhouette(images))),
    ):
        for i, picture in enumerate(found):
            picture.resize((64, 64), Image.Resampling.NEAREST).save(
                write_noise(f"real/{kind}", 0) / f"{i}.png"
            )
    labelled = masks.label(
        footwear,
        labellers.from_labelled(footwear, "real", steps=60),
        footwear.sample(range(20, 30)).w,
    )
    assert iou(labelled.masks["sneaker"] > 0, silhouette(labelled.images["sneaker"])) > 0.8


def test_mistakes_are_named(footwear):
    (
        write_noise("empty", 0),
        write_noise("large", 1, size=(40, 40), mode="L"),
        write_noise("photo", 1),
    )
    write_noise("real/images", 1), write_noise("real/masks", 1, size=(8, 8), mode="L")
    assert "no painted masks" in refused("masks", "footwear", "out", "--painted", "empty")
    assert "size 40×40, but a sample is 32×32" in refused(
        "masks", "footwear", "out", "--painted", "large"
    )
    assert "hard pencil" in refused("masks", "footwear", "out", "--painted", "photo")
    assert "size 8×8, but its picture" in refused("masks", "footwear", "out", "--labelled", "real")
    with pytest.raises(polymorph.PolymorphError, match=r"size \(1, 8, 8\)"):
        masks.label(
            footwear,
            labellers.from_segmenter(lambda x: np.zeros((1, 8, 8))),
            footwear.sample([0]).w,
        )


@pytest.mark.parametrize("names", [(), ("background", "shoe")])
def test_binary_masks_are_a_background_and_one_part(footwear, names):
    samples = footwear.sample(range(2))
    outlines = silhouette(samples.images["sneaker"])
    labeller = labellers.from_painted(footwear, dict(enumerate(outlines * 255)), names, steps=40)
    assert iou(masks.label(footwear, labeller, samples.w).masks["sneaker"] == 1, outlines) > 0.8


def test_editors_palettes():
    for seed, palette in enumerate(
        ([9, 9, 9, 255, 0, 0, 0, 0, 200], [9, 9, 9, 0, 0, 200, 255, 0, 0])
    ):
        picture = Image.fromarray(np.uint8([[0, 1, 2]]))
        picture.putpalette(palette)
        picture.save(write_noise("painted", 0) / f"{seed}.png", transparency=0)
    painted, classes = read_painted("painted")
    assert [mask.tolist() for mask in painted.values()] == [[[255, 1, 0]], [[255, 0, 1]]]
    assert classes == ["#0000c8", "#ff0000"]


def paint(gan, truncation, folder="painted"):
    """The upper and lower half of each shoe, by seed."""
    images = gan.sample(range(6), truncation).images["sneaker"]
    ids = silhouette(images) * torch.where(torch.arange(32)[:, None] < 16, 1, 2)
    for seed, mask in enumerate(ids):
        Image.fromarray(mask.byte().numpy()).save(write_noise(folder, 0) / f"{seed}.png")
    return dict(enumerate(ids))


@pytest.mark.parametrize(("painted_at", "given"), [(1.0, 0.5), (0.5, 1.0), (0.7, 0.7), (1.0, 1.0)])
def test_the_truncation_that_masks_were_painted_at_is_found(footwear, painted_at, given):
    found = find_truncation(footwear, paint(footwear, painted_at), given)
    assert found == pytest.approx(painted_at, abs=0.11 * (painted_at != given))


def test_masks_of_other_samples_are_noticed(footwear):
    paint(footwear, 1.0)
    options = ["--painted", "painted", "--seeds", "0"]
    assert "no better than" not in cli("masks", "footwear", "right", *options)
    other = polymorph.load("footwear")
    first = next(other.mapping.parameters()).data
    first.copy_(first.flip(1))  # Every seed now gives another shoe.
    ModelFile(other).save("other.safetensors")
    assert "no better than other samples" in cli("masks", "other.safetensors", "wrong", *options)

    cli("sample", "footwear", "samples", "--seeds", "0-5", "--truncation", "0.6")
    options += ["--painted-on", "samples"]
    assert painted_on(footwear, "painted", "samples")[1] == 0.6
    assert "another model" in refused("masks", "other.safetensors", "out", *options)
    for path in Path("samples").rglob("*.png"):
        Image.open(path).save(path)  # Without its note.
    assert painted_on(footwear, "painted", "samples")[1] == 0.6
    assert "not a sample of this model" in refused("masks", "other.safetensors", "out", *options)

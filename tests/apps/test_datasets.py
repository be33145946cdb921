import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from helpers import cli, pixels, refused
from PIL import Image, ImageDraw
from pycocotools.coco import COCO
from pycocotools.mask import toBbox

import polymorph
from polymorph.apps import labellers, masks
from polymorph.apps.datasets import doubts
from polymorph.apps.datasets.objects import pieces
from polymorph.apps.keypoints import read_points
from polymorph.data.masks import mask_picture
from polymorph.metrics.alignment import iou
from polymorph.ops.silhouette import silhouette

SEEDS = range(10)


def toe_and_heel(images):
    return silhouette(images) * torch.where(torch.arange(32) < 16, 1, 3)


@pytest.fixture(scope="module")
def footwear():
    return polymorph.load("footwear")


@pytest.fixture(scope="module")
def written(footwear, tmp_path_factory):
    root = tmp_path_factory.mktemp("formats")
    labeller = labellers.from_segmenter(toe_and_heel, ["background", "=toe", "no", "heel: 靴"])
    for form in ("png", "coco", "yolo"):
        masks.write_masks(footwear, labeller, root / form, SEEDS, format=form, val=0.3)
    return root


def table(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def filled(polygon, size):
    canvas = Image.new("1", (size * 16, size * 16))
    ImageDraw.Draw(canvas).polygon((polygon * 16).flatten().tolist(), fill=1)
    return np.asarray(canvas.convert("F").reduce(16)) > 127


def test_pycocotools_gives_back_the_same_masks_and_boxes(written):
    found = {}
    for split in ("train", "val"):
        coco = COCO(written / f"coco/sandal/annotations/instances_{split}.json")
        assert [kind["name"] for kind in coco.cats.values()] == ["=toe", "no", "heel: 靴"]
        for image in coco.imgs.values():
            assert (written / "coco/sandal/images" / image["file_name"]).is_file()
            objects, found[image["id"]] = coco.imgToAnns[image["id"]], split
            mask = sum(coco.annToMask(each) * each["category_id"] for each in objects)
            assert (mask == pixels(written / f"png/sandal/masks/{image['id']}.png")).all()
            assert all(toBbox(each["segmentation"]).tolist() == each["bbox"] for each in objects)
    assert sorted(found.values()) == ["train"] * 7 + ["val"] * 3
    assert all(
        found[int(row["seed"])] == row["split"] for row in table(written / "png/samples.csv")
    )
    assert {row["class"] for row in table(written / "png/boot/boxes.csv")} == {"'=toe", "heel: 靴"}


def test_yolos_polygons_cover_the_masks(written):
    folder = written / "yolo/boot"
    data = yaml.safe_load((folder / "data.yaml").read_text())
    assert data["names"] == {0: "=toe", 1: "no", 2: "heel: 靴"}
    images = [path for split in ("train", "val") for path in (folder / data[split]).iterdir()]
    assert len(images) == len(SEEDS)
    for image in images:
        mask = np.zeros((32, 32), int)
        for line in (
            (folder / f"labels/{image.parent.name}/{image.stem}.txt").read_text().splitlines()
        ):
            label, *corners = map(float, line.split())
            mask[filled(32 * np.reshape(corners, (-1, 2)), 32)] = label + 1
        assert (mask != pixels(written / "png/boot/masks" / image.name)).sum() <= 4  # Specks.


@pytest.mark.parametrize("seed", range(5))
def test_pieces_keep_every_pixel_and_outlines_keep_holes(seed):
    mask = np.random.default_rng(seed).choice(3, (12, 12), p=[0.2, 0.65, 0.15])
    assert (sum(each.pixels * each.label for each in pieces(mask)) == mask).all()
    for each in pieces(mask):
        if not each.specks:
            assert (filled(each.outline(), 12) == each.pixels).all()


def test_two_wheels_are_two_objects_and_a_speck_is_none():
    mask = np.zeros((16, 16), int)
    mask[8:12, 1:5] = mask[8:12, 10:15] = mask[0, 0] = 1
    found = [(each.box(), each.specks) for each in pieces(mask)]
    assert found == [([1, 8, 4, 4], False), ([10, 8, 5, 4], False), ([0, 0, 1, 1], True)]


@pytest.mark.parametrize("said", ["by option", "by folder"])
def test_labels_start_in_a_child(footwear, said):
    folder = Path("painted", "boot" * (said == "by folder"))
    folder.mkdir(parents=True)
    for seed, mask in enumerate(silhouette(footwear.sample(range(4)).images["boot"])):
        mask_picture(mask).save(folder / f"{seed}.png")
    source = ["--from", "boot"] * (said == "by option")
    cli("masks", "footwear", "out", "--painted", "painted", "--seeds", "10-19", *source)
    for domain, images in footwear.sample(range(10, 20)).images.items():
        found = np.stack([pixels(f"out/{domain}/masks/{seed}.png") for seed in range(10, 20)])
        assert iou(torch.tensor(found) > 0, silhouette(images)) > (0.9 if domain == "boot" else 0.7)


def test_strokes_on_a_child_correct_it_alone(footwear):
    images = footwear.sample(range(4)).images
    shaft = silhouette(images["boot"]) & (torch.arange(32)[:, None] < 12)
    labeller = labellers.from_painted(
        footwear,
        dict(enumerate(silhouette(images["sneaker"]).long())),
        steps=80,
        corrections={"boot": dict(enumerate(torch.where(shaft, 2, 255)))},
    )
    found = masks.label(footwear, labeller, footwear.sample(range(10, 20)).w)
    boots = silhouette(found.images["boot"])
    assert iou(found.masks["boot"] == 2, boots & (torch.arange(32)[:, None] < 12)) > 0.5
    assert iou(found.masks["boot"] > 0, boots) > 0.85
    assert found.masks["sandal"].max() == 1


def toes(images):
    """The middle of each shoe's leftmost column, in pixels."""
    shoes = silhouette(images)
    left = shoes.any(dim=1).int().argmax(dim=1)
    column = shoes[torch.arange(len(shoes)), :, left].float()
    return torch.stack([left, column @ torch.arange(32.0) / column.sum(dim=1)], dim=1) + 0.5


def test_keypoints_are_learnt_and_carried(footwear):
    marked = toes(footwear.sample(range(10)).images["sneaker"]).tolist()
    marks = {seed: {"toe": xy} for seed, xy in enumerate(marked)}
    marks[0]["corner"] = [2, 2]
    Path("points.json").write_text(json.dumps(marks))
    cli("masks", "footwear", "out", "--points", "points.json", "--seeds", "20-49", "--val", "0")
    truth = {d: toes(images) for d, images in footwear.sample(range(20, 50)).images.items()}
    errors = {}
    for domain in ("sneaker", "boot"):
        coco = COCO(f"out/{domain}/annotations/keypoints_train.json")
        assert coco.cats[1]["keypoints"] == ["toe", "corner"]
        found = torch.tensor([each["keypoints"][:2] for each in coco.anns.values()])
        errors[domain] = (found - truth[domain]).norm(dim=1).median()
    assert errors["sneaker"] < 1
    assert errors["boot"] < 0.7 * (truth["sneaker"] - truth["boot"]).norm(dim=1).median()
    assert "already holds" in refused("masks", "footwear", "out", "--points", "points.json")


def test_points_are_read_as_people_save_them():
    coco = {
        "images": [{"id": 7, "file_name": "to paint\\3.png", "width": 320, "height": 320}],
        "categories": [{"id": 2, "keypoints": ["heel", "toe"]}],
        "annotations": [{"image_id": 7, "category_id": 2, "keypoints": [0, 0, 0, 80, 160, 1]}],
    }
    for record in (coco, {"3": {"toe": [8, 16], "heel": None}}, {"3": {"toe": [0.25, 0.5]}}):
        for encoding in ("utf-8-sig", "utf-16"):
            Path("points.json").write_text(json.dumps(record), encoding)
            assert read_points("points.json", 32) == {3: {"toe": (0.25, 0.5)}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{}", "no marked points"),
        ("7", "must be JSON like"),
        ('{"a": {"toe": [1, 2]}}', "valid integer"),
        ('{"3": {"toe": [NaN, 2]}}', "finite"),
        ('{"3": {"toe": [100, 2]}}', "toe of seed 3 is at 100, 2, outside a sample of 32 px"),
        ('{"annotations": []}', "'images'"),
    ],
)
def test_bad_points_are_named(text, message):
    Path("points.json").write_text(text)
    assert message in refused("masks", "footwear", "out", "--points", "points.json")
    assert not Path("out").exists()


def test_wrong_labels_are_flagged_and_can_be_left_out(footwear):
    def careless(images):
        found = silhouette(images).long()
        found[::16] = found[::16].roll(8, dims=1)
        return found

    labeller = labellers.from_segmenter(careless)
    masks.write_masks(footwear, labeller, "out", range(32), skip_doubtful=True)
    rows = [row for row in table("out/samples.csv") if row["domain"] == "boot"]
    flagged = {int(row["seed"]) for row in rows if row["doubtful"] == "yes"}
    assert {0, 16} <= flagged and len(flagged) < 6
    assert {int(path.stem) for path in Path("out/boot/images").iterdir()} == {*range(32)} - flagged


def test_a_fold_sends_labels_astray(gan, monkeypatch):
    scene, whole = gan.scene(gan.styles(gan.sample([0]).w)), torch.ones(1, 32, 32)
    zigzag = torch.zeros(1, 2, 8, 8)
    zigzag[:, 0, :, ::2] = 0.6
    for morph, lost in ((zigzag / 10, False), (zigzag, True)):
        monkeypatch.setattr(gan, "morph", lambda *_, morph=morph: morph)
        share = doubts.astray(gan, scene, "house", "bottle", whole, None)
        assert (share > doubts.MOST_ASTRAY) == lost

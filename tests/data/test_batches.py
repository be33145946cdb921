from itertools import islice

import pytest
import torch
from helpers import write_noise

from polymorph import prepare
from polymorph.data import builtin, shapes
from polymorph.data.batches import batches, draw
from polymorph.data.dataset import Dataset
from polymorph.images.sheets import from_bytes, to_pixels
from polymorph.ops.silhouette import silhouette


def take(dataset, count, domain="bottle", **options):
    return torch.cat([b["pixels"][domain] for b in islice(batches(dataset, 5, **options), count)])


def rows(images):
    return sorted(image.numpy().tobytes() for image in images)


def test_every_epoch_holds_every_image_in_a_new_order(dataset):
    first, second = take(dataset, 4).split(10)
    assert rows(first) == rows(second) == rows(dataset.train("bottle").centred(range(10)))
    assert not torch.equal(first, second)
    assert not torch.equal(first, take(dataset, 2, seed=1))


def test_the_stream_is_the_same_for_any_workers_start_and_ranks(dataset):
    whole = take(dataset, 4, workers=0)
    assert torch.equal(take(dataset, 4, workers=3), whole)
    assert torch.equal(take(dataset, 2, start=10), whole[10:])
    shares = [take(dataset, 1, rank=rank, world_size=2) for rank in (0, 1)]
    assert rows(torch.cat(shares)) == rows(whole[:5])


def test_a_limit_keeps_few_images(dataset):
    assert len(set(rows(take(Dataset(dataset.folder, limits={"bottle": 3}), 4)))) == 3


def test_wide_pictures_give_random_crops_with_their_conditioning_cut_alike():
    write_noise("src/a/images", 3, size=(57, 32), mode="L")
    write_noise("src/a/maps", 3, size=(57, 32), mode="L")
    dataset = prepare("src", "data", 32, crop="none", conditioning=["maps"])
    assert dataset.train("a")[0].shape == (4, 32, 57)
    crops = draw(dataset, "a", range(8), seed=0)
    assert crops.shape == (8, 4, 32, 32)
    assert torch.equal(crops[:, 0], crops[:, 1])
    assert len(set(rows(crops))) > 4


@pytest.mark.parametrize("domain", shapes.DOMAINS)
def test_the_shapes_truth_matches_their_pictures(domain):
    for index in range(5):
        shape = shapes.draw(domain, "val", index)
        mask = torch.from_numpy(shape.mask)
        assert silhouette(from_bytes(to_pixels(shape.picture))[None])[0][mask > 0].all()
        down, right = (mask == 1).nonzero().float().mean(0) - (mask == 2).nonzero().float().mean(0)
        assert torch.atan2(right, -down).rad2deg() == pytest.approx(shape.angle, abs=6)


@pytest.mark.skipif(
    not builtin.DEBIAN_FOLDER.is_dir(), reason="dataset-fashion-mnist is not installed"
)
def test_footwear_has_its_three_classes():
    domains = builtin.collection("footwear").domains
    assert {name: sum(s.split == "train" for s in found) for name, found in domains.items()} == {
        "sneaker": 6000,
        "sandal": 6000,
        "boot": 6000,
    }

from itertools import permutations

import pytest
import torch
from helpers import random_gan

import polymorph
from polymorph.apps.morphing import Reshape, reshaped
from polymorph.metrics.alignment import folded, iou
from polymorph.ops.maps import centres
from polymorph.ops.silhouette import silhouette

PAIRS = list(permutations(["sneaker", "sandal", "boot"], 2))


@pytest.fixture(scope="module")
def footwear():
    return polymorph.load("footwear")


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_any_domain_takes_any_others_shape(footwear, source, target):
    samples = footwear.sample(range(24))
    own, wanted = (silhouette(samples.images[domain]) for domain in (source, target))
    moved = polymorph.warp_labels(own, footwear.correspondence(samples.w, source, target))
    assert iou(moved, wanted) > max(0.75, iou(own, wanted) + 0.1)


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_points_come_back_and_go_where_the_pixels_go(footwear, source, target):
    w, pixels = footwear.sample(range(4)).w, centres(torch.zeros(4), 32)
    offsets = footwear.correspondence(w, source, target).flatten(2).mT / 2
    there = footwear.move_points(w, pixels + offsets, source, target)
    assert 32 * (there - pixels).norm(dim=2).mean() < 0.1 < 1 < 32 * offsets.norm(dim=2).mean()


def test_the_parents_correspondence_is_the_childs_own_map(gan):
    samples = gan.sample(range(2))
    maps = gan.correspondence(samples.w, "house", "bottle"), samples.morphs["bottle"]
    moved = [polymorph.warp(samples.images["house"], each) for each in maps]
    torch.testing.assert_close(*moved, atol=1e-4, rtol=0)
    assert not gan.correspondence(samples.w, "bottle", "bottle").any()


@pytest.mark.parametrize("scale", [-0.5, 0.5, 1, 1.5])
def test_shipped_maps_do_not_fold_when_scaled_or_borrowed(footwear, scale):
    w = footwear.sample(range(16)).w
    for source in ("sandal", "boot"):
        assert folded(reshaped(footwear, w, Reshape(source, scale)).morphs["sneaker"]).mean() < 0.01


def test_mistakes_are_named(gan):
    w = gan.sample(range(2)).w
    for points, target, message in (
        (torch.rand(3, 5, 2), "bottle", r"must be \(2, P, 2\)"),
        (torch.full((2, 1, 2), 16.0), "bottle", "Divide pixels"),
        (torch.rand(2, 1, 2), "botle", "bottle"),
    ):
        with pytest.raises(polymorph.PolymorphError, match=message):
            gan.move_points(w, points, "house", target)
    assert gan.move_points(w, torch.zeros(2, 0, 2), "house", "bottle").shape == (2, 0, 2)
    with pytest.raises(polymorph.PolymorphError, match="no morph maps"):
        random_gan(kind="conditional").correspondence(w, "house", "bottle")

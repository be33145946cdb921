from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import DOMAINS, cli, pixels, random_gan, refused
from PIL import Image

from polymorph import PolymorphError, warp
from polymorph.apps import edits
from polymorph.apps.interpolation import between, interpolate
from polymorph.apps.morphing import Nudge, Reshape, reshaped
from polymorph.images.sheets import to_picture


def test_sample_writes_each_seed_and_a_grid(gan, gan_file):
    cli("sample", gan_file, "out", "--seeds", "2-3,9", "--truncation", "0.7")
    assert sorted(path.name for path in Path("out/bottle").iterdir()) == ["2.png", "3.png", "9.png"]
    expected = to_picture(gan.sample([9], 0.7).images["bottle"][0])
    assert np.abs(pixels("out/bottle/9.png") - expected).max() <= 1
    assert Path("out/grid.png").is_file()
    assert "Did you mean 'bottle'" in refused("sample", gan_file, "out", "--morph-from", "botle")
    assert "0-7,12" in refused("sample", gan_file, "out", "--seeds", "9-2")


def test_a_nudge_moves_content_down_as_in_appendix_c3():
    image = torch.zeros(1, 1, 80, 80)
    image[0, 0, 34, 40] = 1
    moved = warp(image, Nudge(0.5, 0.5, 0, -0.15).apply(torch.zeros(1, 2, 80, 80)))
    assert divmod(moved.argmax().item(), 80) == (34 + 6, 40)


def test_scaling_a_map_to_zero_is_the_parents_shape(gan):
    w = gan.sample(range(2)).w
    flat = reshaped(gan, w, Reshape(scale=0)).images["bottle"]
    torch.testing.assert_close(flat, gan.render(w, "bottle", morph_from="house"))


@pytest.mark.parametrize(
    "pair", [("house", "bottle"), ("bottle", "mushroom"), ("mushroom", "house")]
)
def test_interpolation_is_continuous_and_ends_at_the_plain_samples(gan, pair):
    a, b = gan.sample([1]), gan.sample([2])
    frames = interpolate(gan, a.w, b.w, *pair, steps=5)
    torch.testing.assert_close((frames[0], frames[-1]), (a.images[pair[0]], b.images[pair[1]]))
    for t, domain in zip((1e-4, 1 - 1e-4), pair, strict=True):
        torch.testing.assert_close(between(gan, a.w, *pair, t), a.images[domain], atol=0.02, rtol=0)
    held = interpolate(gan, a.w, b.w, *pair, steps=3, hold_morph=True)
    torch.testing.assert_close(held[-1], gan.render(b.w, pair[1], morph=a.morphs[pair[0]]))


def test_interpolate_writes_a_strip_and_an_animation(gan_file):
    cli("interpolate", gan_file, "out", "--steps", "4")
    assert Image.open("out/animation.gif").n_frames == 6
    assert Image.open("out/strip.png").width > 4 * 96


def test_directions_are_the_top_singular_vectors_with_a_stable_sign(gan):
    found = edits.find_directions(gan, [0, 2], count=3)
    a = torch.cat([gan.core.convs[i].style.weight for i in (0, 2)]).detach()
    expected = torch.linalg.svd(a / a.norm(dim=1, keepdim=True)).Vh
    for direction, theirs in zip(found, expected, strict=False):
        vector = torch.tensor(direction.vector)
        assert torch.cosine_similarity(vector, theirs, dim=0).abs() > 0.999
        assert vector[vector.abs().argmax()] > 0
    w = gan.sample([0]).w
    changed = (found[0].apply(gan, w, 1) != gan.styles(w)).any(dim=2)[0]
    assert changed.nonzero().flatten().tolist() == [0, 2]


def test_a_named_direction_applies_in_every_domain(gan, gan_file):
    cli("sample", gan_file, "plain", "--seeds", "0")
    cli("edit", gan_file, "a", "--layers", "0-3")
    assert Path("a/directions.png").is_file()
    cli(
        "edit",
        gan_file,
        "a",
        "--layers",
        "0-3",
        "--direction",
        "1",
        "--name",
        "taller",
        "--seeds",
        "0",
    )
    cli(
        "edit",
        gan_file,
        "b",
        "--direction",
        "taller",
        "--directions",
        "a/directions.json",
        "--seeds",
        "0",
    )
    for domain in DOMAINS:
        assert np.array_equal(pixels(f"a/{domain}/0.png"), pixels(f"b/{domain}/0.png"))
        assert not np.array_equal(pixels(f"a/{domain}/0.png"), pixels(f"plain/{domain}/0.png"))
    assert "already has another" in refused(
        "edit", gan_file, "a", "--direction", "2", "--name", "taller"
    )
    assert "Did you mean 'taller'" in refused("edit", gan_file, "a", "--direction", "taler")
    with pytest.raises(PolymorphError, match="another model"):
        edits.load_directions(random_gan(), "a/directions.json")

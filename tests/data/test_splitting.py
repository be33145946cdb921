from pathlib import Path

from helpers import contents, noise_picture, sources, write_noise
from PIL import Image, ImageOps

from polymorph import prepare
from polymorph.data.prepare import Recipe, prepared


def photograph(seed):
    return noise_picture(seed, (6, 6)).resize((64, 64), Image.Resampling.BICUBIC)


def write_with_copies(folder, seeds):
    for i in seeds:
        photograph(i).save(write_noise(folder, 0) / f"{i}.png")
        ImageOps.mirror(photograph(i)).save(f"{folder}/{i}.mirror.png")
        photograph(i).resize((48, 48)).save(f"{folder}/{i}.small.jpg", quality=60)


def scenes(split):
    return {Path(name).name.partition(".")[0] for name in sources("data", "a", split)}


def test_mirrors_and_jpeg_copies_stay_on_one_side():
    write_with_copies("src/a", range(40))
    assert prepare("src", "data", 32).manifest.counts["a"] == {"train": 114, "val": 6}
    assert not scenes("train") & scenes("val")


def test_a_held_out_near_copy_is_dropped():
    write_with_copies("src/train/a", range(3))
    for i in (2, 3):
        photograph(i).save(write_noise("src/val/a", 0) / f"{i}.jpg")
    assert "nearly equals train/a/2." in prepare("src", "data", 32).manifest.skipped[0].reason
    assert scenes("val") == {"3"}


def test_frames_that_all_run_into_each_other_are_still_split():
    for i in range(60):
        Image.blend(photograph(0), photograph(1), i / 60).save(write_noise("a", 0) / f"{i}.png")
    assert prepare("a", "data", 32).manifest.counts["a"] == {"train": 57, "val": 3}


def test_pictures_without_near_copies_are_split_as_by_the_first_rules():
    for i in range(50):
        photograph(i).save(write_noise("a", 0) / f"{i}.png")
    first, now = (contents(prepared("a", Recipe(32, rules=n)) / "a") for n in (1, 2))
    assert first == now


def test_small_things_before_one_backdrop_are_no_copies():
    for i in range(8):
        picture = photograph(0)
        picture.paste("white", (8 * i, 28, 8 * i + 4, 32 + i % 2))
        picture.save(write_noise(f"src/{'train' if i < 4 else 'val'}/a", 0) / f"{i}.png")
    assert prepare("src", "data", 32).manifest.counts["a"] == {"train": 4, "val": 4}

import errno
import os
import shutil
import threading
from pathlib import Path

import pytest
from helpers import cli, noise_picture, refused, write_noise

from polymorph import prepare
from polymorph.data import writer
from polymorph.data.prepare import Recipe, prepared


@pytest.fixture(autouse=True)
def own_cache(isolated, monkeypatch):
    monkeypatch.setenv("POLYMORPH_CACHE", str(Path("cache").resolve()))


def write_bitmaps(first):
    """Whatever they show, they have the same names, sizes and times."""
    for i in range(4):
        noise_picture(first + i).save(path := write_noise("src/a", 0) / f"{i}.bmp")
        os.utime(path, (0, 0))


def test_the_content_decides_and_a_new_copy_replaces_the_old():
    write_bitmaps(0)
    first = prepared("src", Recipe(32))
    os.utime("src/a/0.bmp")
    assert prepared("src", Recipe(32)) == first
    write_bitmaps(10)
    assert prepared("src", Recipe(32)) != first
    assert not first.exists()


def test_what_a_run_needs_stays_until_the_run_is_gone():
    write_bitmaps(0)
    cli("fit", "--config", "tiny", "--data.root", "src", "--out", "run")
    used = prepared("src", Recipe(32))
    write_bitmaps(10)
    unused = prepared("src", Recipe(32))
    assert f"used by {Path('run').resolve()}" in cli("cache")
    cli("cache", "--clear")
    assert (used.exists(), unused.exists(), os.listdir("cache/metrics")) == (True, False, [])
    shutil.rmtree("run")
    cli("cache", "--clear")
    assert not os.listdir("cache/datasets")


def test_a_full_disk_and_an_unusable_cache_are_named(monkeypatch):
    def full(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_bitmaps(0)
    with monkeypatch.context() as patch:
        patch.setattr(writer, "sha256", full)
        assert f"{Path('data').resolve()}: No space left" in refused("prepare", "src", "data")
    Path("cache").touch()
    message = refused("fit", "--config", "tiny", "--data.root", "src", "--out", "run")
    assert f"The cache {Path('cache').resolve()} cannot be written" in message


@pytest.mark.parametrize("exists", [False, True])
def test_a_second_prepare_into_one_folder_is_refused(monkeypatch, exists):
    write_bitmaps(0), write_noise("other/b"), exists and os.mkdir("data")
    messages, sha256 = [], writer.sha256

    def meanwhile(path):
        second = threading.Thread(
            target=lambda: messages.append(refused("prepare", "other", "data"))
        )
        second.start(), second.join()
        return sha256(path)

    monkeypatch.setattr(writer, "sha256", meanwhile)
    assert prepare("src", "data", 32).domains == ("a",)
    assert "Another prepare" in messages[0]
    assert sorted(os.listdir("data")) == ["a", "manifest.json"]

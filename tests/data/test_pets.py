import shutil
from pathlib import Path
from urllib.error import URLError

import numpy as np
import pytest
from helpers import cli, noise_picture, refused, samples
from torchvision.datasets import oxford_iiit_pet

from polymorph.data import pets

OBJECT = (
    "<object><name>{}</name><pose>Frontal</pose><bndbox><xmin>{}</xmin><ymin>{}</ymin>"
    "<xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
)


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Stands in for the download, with a miniature in which every head is a red square."""
    monkeypatch.setenv("POLYMORPH_CACHE", str(tmp_path / "cache"))
    for folder in ("images", "annotations/xmls"):
        Path("site", folder).mkdir(parents=True)
    names = {f"Bengal_{i}": "cat" for i in range(4)} | {f"pug_{i}": "dog" for i in range(5)}
    for i, (name, species) in enumerate(names.items()):
        photo, box = noise_picture(i, (200, 120)), (20 * i, 10 * i, 20 * i + 40, 10 * i + 40)
        photo.paste("red", box)
        photo.save(f"site/images/{name}.jpg", quality=95)
        xml = f"<annotation>{OBJECT.format(species, *box)}</annotation>"
        Path(f"site/annotations/xmls/{name}.xml").write_text(xml)
    noise_picture().save("site/images/pug_9.jpg")  # The test half has no boxes.
    Path("site/annotations/trainval.txt").write_text("".join(f"{n} 1 1 1\n" for n in names))

    def unpack(url, download_root, md5):
        part = url.rpartition("/")[2].removesuffix(".tar.gz")
        shutil.copytree(Path("site", part), Path(download_root, part), dirs_exist_ok=True)

    monkeypatch.setattr(oxford_iiit_pet, "download_and_extract_archive", unpack)
    return unpack


def test_every_head_is_cut_out_whole(server):
    cli("prepare", "builtin:pets", "data", "--size", 32)
    found = {domain: samples("data", domain) for domain in ("cat", "dog")}
    assert [len(each) for each in found.values()] == [4, 5]
    for sample in (*found["cat"], *found["dog"]):
        red = (np.abs(np.asarray(sample["png"]).astype(int) - (255, 0, 0)) < 60).all(axis=2)
        assert red.mean() == pytest.approx(pets.MARGIN**-2, abs=0.08)


def test_a_download_that_broke_off_is_not_taken_for_whole(server, monkeypatch):
    def breaking(url, download_root, md5):
        server(url, download_root, md5)
        if "annotations" in url:
            Path(download_root, "annotations/xmls/pug_0.xml").unlink()
            raise URLError("no route")

    with monkeypatch.context() as patch:
        patch.setattr(oxford_iiit_pet, "download_and_extract_archive", breaking)
        assert "could not be downloaded" in refused("prepare", "builtin:pets", "data")
    assert len(pets.heads()) == 9

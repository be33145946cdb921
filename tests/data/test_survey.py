import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import cli, noise_picture, pixels, write_noise
from PIL import Image

import polymorph
from polymorph.images.pictures import read_picture


def write_deep(folder, convert, mode="L", gains=(1, 0.5, 0.1, 0.05), **options):
    """Returns the 8-bit pictures that the files stand for."""
    pictures = [(np.asarray(noise_picture(i, mode=mode)) * g).round() for i, g in enumerate(gains)]
    for i, picture in enumerate(pictures):
        tifffile.imwrite(write_noise(folder, 0) / f"{i}.tif", convert(picture / 255), **options)
    return pictures


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize(
    "convert",
    [
        lambda x: (x * 4095).round().astype(np.uint16),
        lambda x: (x * 65535).round().astype(np.uint16),
        lambda x: (x * 1023).round().astype(np.int32),
        lambda x: x.astype(np.float32),
        lambda x: x * 2 - 1,
        lambda x: (x * 255).astype(np.float32),
    ],
)
def test_one_scale_for_the_whole_dataset(convert, mode):
    expected = write_deep("src", convert, mode, photometric="rgb" if mode == "RGB" else None)
    dataset = polymorph.prepare("src", "data", 32)
    found = [item for split in (dataset.train, dataset.val) for item in split("src")]
    found = sorted((item.permute(1, 2, 0).squeeze(2).numpy() for item in found), key=np.mean)
    assert np.array_equal(found[::-1], expected)


def test_values_of_no_usual_range_are_stretched_and_gaps_are_black():
    values = np.float32([[-1000, 1000, 3000, np.nan]])
    tifffile.imwrite("scan.tif", values)
    with open("scan.tif", "rb") as file:
        assert np.asarray(read_picture(file.read())).tolist() == [[0, 128, 255, 0]]


def test_a_model_reads_a_dark_picture_as_its_dataset_did():
    expected = write_deep("src", lambda x: (x * 4095).round().astype(np.uint16))
    options = ["--data.root", "src", "--out", "run", "--evaluation.every_kimg", "0"]
    cli("fit", "--config", "tiny-sensorium", *options)
    Image.fromarray(expected[2].astype(np.uint8)).save("2.png")
    for out, style in (("deep", "src/2.tif"), ("plain", "2.png")):
        cli("translate", "run", "2.png", out, "--style", style)
    assert np.array_equal(pixels("deep/src/2.png"), pixels("plain/src/2.png"))


def test_overshoot_a_fourth_band_and_deep_colour_pngs():
    clean = np.asarray(noise_picture())
    twelve = (clean / 255 * 4095).round().astype(np.uint16)
    tifffile.imwrite("float.tif", np.float32(clean / 255 - 0.001))
    for name, band, kind in (("alpha", 4095, "unassalpha"), ("infrared", 7, "unspecified")):
        values = np.dstack([twelve, np.full((32, 32), band, np.uint16)])
        tifffile.imwrite(f"{name}.tif", values, photometric="rgb", extrasamples=[kind])
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in twelve)
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", 32, 32, 16, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(rows),
        b"IEND",
    )
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    Path("twelve.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    for name in ("float.tif", "alpha.tif", "infrared.tif", "twelve.png"):
        assert np.array_equal(read_picture(Path(name)), clean), name

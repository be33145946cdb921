"""The recipes of docs/datasets.md, on miniatures of each dataset's own layout."""

import io
import re
import shlex
import shutil
from pathlib import Path

import lmdb
import numpy as np
import timm
import torch
from helpers import ROOT, cli, noise_picture, write_noise
from PIL import Image
from scipy.io import savemat

from polymorph.data.dataset import Dataset

PAGE = (ROOT / "docs" / "datasets.md").read_text()
BODIES = ["sedan", "sports", "suv", "truck", "van"]


def run_block(holding):
    (block,) = (b for b in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL) if holding in b)
    exec(block, {})


def prepare(start):
    line = re.search(rf"^polymorph prepare {start} .*", PAGE.replace("\\\n", ""), re.MULTILINE)[0]
    cli(*shlex.split(line.replace("--size 256", "--size 32"))[1:])


def test_faces():
    for first in (0, 1000):
        write_noise(f"drive/images1024x1024/{first:05}", 3, first)
    Path("drive/images1024x1024/LICENSE.txt").write_text("Terms")
    shutil.make_archive("images1024x1024", "zip", "drive")
    write_noise("metfaces/images", 6, 10)
    for i, animal in enumerate(("cat", "dog", "wild")):
        write_noise(f"data/afhq/train/{animal}", 5, 100 + 10 * i)
        write_noise(f"data/afhq/val/{animal}", 2, 200 + 10 * i)
    prepare("data/faces")
    dataset = Dataset("data/faces")
    totals = {d: len(dataset.train(d)) + len(dataset.val(d)) for d in dataset.domains}
    assert totals == {"human": 6, "painting": 6, "cat": 7, "dog": 7, "wild": 7}
    assert dataset.counts["cat"] == 5


def test_stanford_cars():
    names = ["Ford Focus Sedan 2007", "Ford GT Coupe 2006", "Ford Edge SUV 2012"]
    names += ["Ford Ranger SuperCab 2011", "Ford E-Series Wagon Van 2012", "FIAT 500 Abarth 2012"]
    root, fields = (
        Path("stanford_cars"),
        ["bbox_x1", "bbox_y1", "bbox_x2", "bbox_y2", "class", "fname"],
    )
    (root / "devkit").mkdir(parents=True), (root / "cars_train").mkdir()
    rows = [(3, 5, 62, 34, 1 + i % 6, f"{i:05}.jpg") for i in range(24)]
    for i, row in enumerate(rows):
        noise_picture(i, (64, 48), "L" if i == 0 else "RGB").save(root / "cars_train" / row[-1])
    savemat(root / "devkit/cars_meta.mat", {"class_names": np.array(names, object)})
    annotations = np.array(rows, [(field, object) for field in fields])
    savemat(root / "devkit/cars_train_annos.mat", {"annotations": annotations})
    run_block("stanford_cars")
    assert Image.open("cars/truck/00003.jpg").size == (60, 30)
    prepare("cars")
    assert sorted(Dataset("data/cars").domains) == BODIES


def test_lsun_cars(monkeypatch):
    with lmdb.open("car") as environment, environment.begin(write=True) as database:
        for i in range(6):
            noise_picture(i).save(content := io.BytesIO(), "WEBP")
            database.put(f"{i:040}".encode(), content.getvalue() if i else b"damaged")
    info = timm.data.ImageNetInfo("imagenet-21k-miil")
    words = [info.index_to_description(i).split(", ") for i in range(info.num_classes())]
    said = iter(["sedan", "sports car", "sport utility", "pickup", "minivan"])

    class Classifier(torch.nn.Module):
        pretrained_cfg = timm.get_pretrained_cfg("tresnet_m.miil_in21k").to_dict()

        def forward(self, images):
            word = next(said)
            return torch.tensor([[9.0 * (word in each) for each in words]], device=images.device)

    assert Classifier.pretrained_cfg["num_classes"] == len(words)
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: Classifier())
    run_block("lmdb")
    assert [
        path.parent.name for path in sorted(Path("cars").glob("*/*"), key=lambda p: p.name)
    ] == BODIES

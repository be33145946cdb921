"""From ten painted samples to a segmenter of the other domains' real images, on the shapes.

The part segmenter of `test`, which learnt from the true masks, stands in for the painter.
"""

import sys
import tempfile
from pathlib import Path

import torch
from PIL import Image

import polymorph
from polymorph.apps import labellers
from polymorph.apps.outputs import Output
from polymorph.cli.main import main
from polymorph.data.masks import mask_picture
from polymorph.evaluation.shapes import ShapeJudges, truth
from polymorph.evaluation.subject import settings_of
from polymorph.images import sheets
from polymorph.images.pictures import read_picture
from polymorph.metrics.alignment import mean_iou

name, picture = sys.argv[1:]
gan, painter = polymorph.load(name), ShapeJudges(settings_of(name).evaluation.judge_steps)
with tempfile.TemporaryDirectory() as temporary:
    painted, out = Path(temporary, "painted"), Path(temporary, "out")
    for seed, mask in enumerate(painter.parts(gan.sample(range(10)).images[gan.domains[0]])):
        Output("masks", painted).picture(f"{seed}.png", mask_picture(mask))
    assert main(["masks", name, str(out), "--painted", str(painted), "--seeds", "100-599"]) == 0
    Path(picture).write_bytes((out / "grid.png").read_bytes())
    for domain in gan.domains[1:]:
        images, ids = (
            torch.stack(
                [sheets.to_pixels(read(path)) for path in sorted((out / domain / kind).iterdir())]
            )
            for kind, read in (("images", read_picture), ("masks", Image.open))
        )
        segmenter = labellers.train_segmenter(images, ids[:, 0], steps=300)
        reals, true_masks, _ = truth(domain, "val", 300)
        print(f"{domain}: real mIoU {mean_iou(segmenter(reals).argmax(dim=1), true_masks):.3f}")

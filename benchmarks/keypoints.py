"""Points marked on a few parent samples, against those marked on other samples of a child.

Usage: keypoints.py MODEL PARENT.json CHILD CHILD.json PICTURE.jpg
"""

import sys

import torch

import polymorph
from polymorph.apps import keypoints, masks

name, given, child, truth, picture = sys.argv[1:]
gan = polymorph.load(name)
pointer = keypoints.from_points(gan, keypoints.read_points(given, gan.resolution))
marks = keypoints.read_points(truth, gan.resolution)
found = masks.label(gan, None, gan.sample(marks).w, pointer=pointer)
found.grid(10).save(picture, quality=90)
true = torch.tensor([[m.get(n, [torch.nan] * 2) for n in pointer.names] for m in marks.values()])
moved, unmoved = (
    (found.points[domain] - true).norm(dim=2) * gan.resolution for domain in (child, gan.domains[0])
)
for part, a, b in zip(
    [*pointer.names, "all"], [*moved.T, moved], [*unmoved.T, unmoved], strict=True
):
    print(f"{part} ({a.isfinite().sum()}): {a.nanmean():.1f} px moved, {b.nanmean():.1f} unmoved")

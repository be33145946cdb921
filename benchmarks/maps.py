"""How well the maps of a model of footwear carry labels between its domains.

Usage: maps.py MODEL. The lowest three pixels of ten sneakers are painted as the sole.
"""

import sys
from itertools import permutations

import torch

import polymorph
from polymorph.apps import labellers, masks
from polymorph.metrics.alignment import folded, iou
from polymorph.ops.silhouette import silhouette

torch.set_grad_enabled(False)
gan = polymorph.load(sys.argv[1])
samples = gan.sample(range(100, 600))
outlines = {domain: silhouette(images) for domain, images in samples.images.items()}
points = torch.rand(len(samples.w), 64, 2, generator=torch.Generator().manual_seed(0))
for source, target in permutations(gan.domains, 2):
    moved = polymorph.warp_labels(outlines[source], gan.correspondence(samples.w, source, target))
    there = gan.move_points(samples.w, points, source, target)
    missed = (gan.move_points(samples.w, there, target, source) - points).norm(dim=2).mean() * 32
    print(f"{source} to {target}: IoU {iou(moved, outlines[target]):.3f}, round trip {missed:.3f}")

shoes = silhouette(gan.sample(range(10)).images["sneaker"])
painted = shoes * (1 + (shoes.flip(1).cumsum(dim=1).flip(1) <= 3))
labelled = masks.label(gan, labellers.from_painted(gan, dict(enumerate(painted))), samples.w)
for domain in gan.domains[1:]:
    ids = labelled.masks[domain]
    above_upper = (ids == 1).flip(1).cumsum(dim=1).flip(1) > 0
    stray = (((ids == 2) & above_upper).sum(dim=(1, 2)) >= 8).float().mean()
    print(f"{domain}: {stray:.1%} have 8 or more pixels of sole above the upper; folded", end="")
    for scale in (0.5, 1, 1.5, 2):
        morph = gan.morph(gan.scene(gan.styles(samples.w)), domain, scale)
        print(f" {folded(morph).mean():.2%} at scale {scale}", end=";")
    print()

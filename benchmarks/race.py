"""The parent's distance against training time, for runs that kept their checkpoints.

Usage: race.py PICTURES PLOT LABEL,MINUTES,MODEL ...  It needs matplotlib.
"""

import sys
from collections import defaultdict

import torch
from matplotlib import pyplot

import polymorph
from polymorph.data.dataset import Dataset
from polymorph.data.prepare import Recipe, prepared
from polymorph.metrics.distances import frechet
from polymorph.nets.backbones.features import feature_network

COUNT = 400

torch.set_grad_enabled(False)
pictures, plot, *points = sys.argv[1:]
clip, curves, reals = feature_network("clip", 224), defaultdict(list), None


def features(images):
    return torch.cat([clip(part) for part in images.split(25)])


for label, minutes, name in (point.split(",") for point in points):
    gan = polymorph.load(name)
    parent = gan.domains[0]
    if reals is None:
        training = Dataset(prepared(pictures, Recipe(gan.resolution), [parent])).train(parent)
        reals = features(training.images(range(COUNT)))
    distance = frechet(reals, features(gan.sample(range(COUNT)).images[parent]))
    curves[label].append((float(minutes), distance))
    print(f"{label}, {minutes} minutes: {distance:.1f}", flush=True)

_, axes = pyplot.subplots(figsize=(6, 3.2), layout="constrained")
for label, curve in curves.items():
    axes.loglog(*zip(*curve, strict=True), "o-", label=label)
axes.set_xticks([1, 2, 5, 10, 20, 60, 120], [1, 2, 5, 10, 20, 60, 120])
axes.set_yticks([5, 10, 20, 50], [5, 10, 20, 50])
axes.set(xlabel="Minutes on one core", ylabel=clip.distance_name)
axes.minorticks_off()
axes.grid(alpha=0.3)
axes.legend()
pyplot.savefig(plot, dpi=110)

"""A model of animals, as networks that its training never saw take it.

Usage: photographs.py MODEL SAMPLES.jpg [TRANSLATIONS.jpg]. The first seeds and pictures are shown.
"""

import sys

import timm
import torch
from torch.nn import functional as F

import polymorph
from polymorph.evaluation.subject import data_of
from polymorph.images import sheets
from polymorph.metrics.neighbours import coverage

COUNT = 400
CLASSES = {  # Of ImageNet: the animal's own, and its family's, which adds lynx or dingo.
    "cat": (range(281, 286), range(281, 294)),
    "dog": (range(151, 269), range(151, 281)),
    "wild": ([*range(269, 281), *range(286, 294)], [*range(151, 294)]),
}

torch.set_grad_enabled(False)
name, grid, *picture = sys.argv[1:]
gan, dataset = polymorph.load(name), data_of(name)
inception = timm.create_model("inception_v3.tv_in1k", pretrained=True).eval()


def judged(images, domain):
    """ImageNet's features at 149 px, and the shares whose top class is of the domain."""
    # Unlike other ImageNet networks, it takes pixels from -1 to 1.
    parts = F.interpolate(images.clamp(-1, 1), 149, mode="bilinear").split(50)
    features = torch.cat([inception.forward_features(part).mean(dim=(2, 3)) for part in parts])
    top = inception.fc(features).argmax(dim=1)
    own, family = (torch.isin(top, torch.tensor(each)).float().mean() for each in CLASSES[domain])
    return features, f"{own:.1%} taken for it and {family:.1%} for its family"


def lead(first, second):
    """How much more the edges of a pair lie alike than those of two strangers."""

    def edges(images):
        grey = images.mean(dim=1, keepdim=True)
        blurred = F.avg_pool2d(grey, 5, 1, 2, count_include_pad=False)
        cells = F.adaptive_avg_pool2d((grey - blurred).abs(), 8).flatten(1)
        cells = cells - cells.mean(dim=0)
        return F.normalize(cells - cells.mean(dim=1, keepdim=True))

    alike = edges(first) @ edges(second).T
    return (alike.diagonal().mean() - alike[~torch.eye(len(alike), dtype=bool)].mean()).item()


samples, parent, rows = gan.sample(range(COUNT)).images, gan.domains[0], {}
sheets.grid({d: images[:10] for d, images in samples.items()}).convert("RGB").save(grid, quality=90)
for domain in dataset.domains:
    reals = dataset.train(domain).images(range(min(COUNT, dataset.counts[domain])))
    (real, real_share), (fake, share) = judged(reals, domain), judged(samples[domain], domain)
    print(f"{domain}: {share} (reals {real_share})", end=", ")
    each = [f"{coverage(real[:n], fake):.2f} of {n}" for n in {len(real), min(100, len(real))}]
    print(f"coverage {' and '.join(each)}", end="")
    print(f", lead of twins {lead(samples[parent], samples[domain]):.2f}" * (domain != parent))

for source in dataset.domains if picture else ():
    reals = dataset.val(source).images()
    w = torch.cat([gan.encode(part, source) for part in reals.split(32)])
    rows[f"held-out {source}"] = reals[:10]
    for target in filter(source.__ne__, gan.domains):
        results = torch.cat([gan.render(part, target) for part in w.split(32)])
        rows[f"{source} to {target}"] = results[:10]
        print(f"{len(w)} held-out {source} to {target}", end=": ")
        print(f"{judged(results, target)[1]}, lead {lead(reals, results):.2f}")
for path in picture:
    sheets.grid(rows).convert("RGB").save(path, quality=90)

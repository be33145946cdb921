"""A model of animals, as networks that its training never saw take it.

Usage: photographs.py MODEL SAMPLES.jpg [TRANSLATIONS.jpg]. The first seeds and pictures are shown.
"""

import sys

import torch
from judging import judged, lead

import polymorph
from polymorph.evaluation.subject import data_of
from polymorph.images import sheets
from polymorph.metrics.neighbours import coverage

COUNT = 400

torch.set_grad_enabled(False)
name, grid, *picture = sys.argv[1:]
gan, dataset = polymorph.load(name), data_of(name)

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

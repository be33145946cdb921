"""Held-out pictures, translated by either model and measured alike.

With one Sensorium the grid crosses contents and styles, and with several models it has a row each.
"""

import argparse
from pathlib import Path

import torch
from judging import CLASSES, judged, lead, probe
from torch.nn import functional as F

import polymorph
from polymorph.evaluation.evaluator import Evaluator
from polymorph.evaluation.subject import data_of, settings_of
from polymorph.images import sheets
from polymorph.metrics.alignment import colour_agreement
from polymorph.metrics.neighbours import coverage
from polymorph.models.sensorium import Sensorium

COUNT, SHOWN, SIDE = 200, 8, 5

torch.set_grad_enabled(False)
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("picture", help="where to save the grid")
parser.add_argument("pairs", metavar="SOURCE:TARGET,...")
parser.add_argument("models", nargs="+", help="the first one's run gives the protocol")
parser.add_argument("--first", type=int, default=0, help="the held-out picture to start from")
args = parser.parse_args()
names = args.models
dataset, models = data_of(names[0]), {name: polymorph.load(name) for name in names}
evaluator = Evaluator(dataset, settings_of(names[0]).evaluation, torch.device("cpu"))
classify = probe([evaluator.reference(domain) for domain in evaluator.classes])


def probed(features, domain):
    return round((classify(features) == evaluator.classes.index(domain)).float().mean().item(), 3)


def subjects(images):
    """Of padded pictures only the middle, whose colour is the subject's."""
    eighth = dataset.size // 8 * (dataset.manifest.crop == "pad")
    return F.pad(images, (-2 * eighth, -2 * eighth, -3 * eighth, -3 * eighth))


for domain, accuracy in evaluator.classifier_accuracy.items():
    by_probe = probed(evaluator.reals(dataset.val(domain))["features"], domain)
    print(f"Held-out {domain}: accuracy {accuracy:.3f}, probe {by_probe}")


def translate(model, contents, references, source, target):
    if isinstance(model, Sensorium):
        return model.translate(contents, references, to=target)
    return torch.cat([model.render(model.encode(x, source), target) for x in contents.split(32)])


grids = []
for source, target in (pair.split(":") for pair in args.pairs.split(",")):
    # Contents and references repeat if there are fewer.
    contents, references = (
        dataset.val(d).images(
            i % len(dataset.val(d)) for i in range(args.first, args.first + COUNT)
        )
        for d in (source, target)
    )
    rows = {source: contents[:SHOWN], "reference": references[:SHOWN]}
    for name, model in models.items():
        results = translate(model, contents, references, source, target).clamp(-1, 1)
        observed = evaluator.observe(results)
        scores = evaluator.score(observed, target) | {
            "probe": probed(observed["features"], target),
            "lead": lead(results, contents),
            "colour": colour_agreement(subjects(results), subjects(references)),
        }
        print(name, source, "to", target, {k: round(v, 3) for k, v in scores.items()})
        if target in CLASSES:
            features, share = judged(results, target)
            reals, _ = judged(dataset.train(target).images(range(100)), target)
            print(f"  {share}, coverage {coverage(reals, features[:100]):.2f} of 100")
        rows[Path(name).name] = results[:SHOWN]
    if len(models) == 1:
        rows = {"style": [None, *map(sheets.to_picture, references[:SIDE])]}
        for i, content in enumerate(contents[:SIDE].split(1)):
            styled = model.translate(content.expand(SIDE, -1, -1, -1), references[:SIDE], to=target)
            rows[f"{i + 1}"] = torch.cat([content, styled])
    grids.append(sheets.grid(rows))

width, height = max(grid.width for grid in grids), grids[0].height
sheet = grids[0].crop((0, 0, width * len(grids), height))
for i, grid in enumerate(grids):
    sheet.paste("white", (i * width, 0, (i + 1) * width, height))
    sheet.paste(grid, (i * width, 0))
sheet.save(args.picture, quality=88)

"""Translation on held-out real shoes: encoder against optimiser, and both models side by side."""

import sys
import time
from itertools import permutations
from statistics import fmean

import torch

import polymorph
from polymorph.apps.inversion import invert
from polymorph.evaluation.evaluator import Evaluator
from polymorph.evaluation.subject import data_of, settings_of
from polymorph.images import sheets
from polymorph.metrics.alignment import iou
from polymorph.ops.silhouette import silhouette

torch.set_grad_enabled(False)
name, sensorium_name, picture = sys.argv[1:]
gan, sensorium, dataset = polymorph.load(name), polymorph.load(sensorium_name), data_of(name)
evaluator = Evaluator(dataset, settings_of(name).evaluation, gan.device)
reals = {domain: dataset.val(domain).images(range(300)) for domain in gan.domains}


def timed(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


invert(gan, reals["boot"][:16], "boot")  # Loads LPIPS.
errors = {}
for method, options in (
    ("optimiser", {"encoder": False}),
    ("encoder alone", {"steps": 0}),
    ("encoder and 3 steps", {}),
):
    runs = [timed(lambda d=d, o=options: invert(gan, reals[d][:16], d, **o)) for d in gan.domains]
    errors[method] = (
        fmean(result.errors.mean().item() for result, _ in runs),
        sum(t for _, t in runs) / 48,
    )
    (error, seconds), (their_error, their_seconds) = errors[method], errors["optimiser"]
    print(f"{method}: LPIPS {error:.4f}, {seconds * 1000:.1f} ms an image")
    print(f"  {error / their_error:.2f} × the error in 1/{their_seconds / seconds:.0f} of the time")

found = fmean(invert(gan, reals[d][:100], steps=0).domains.count(d) / 100 for d in gan.domains)
print(f"source domain found: {found:.1%}")
samples = gan.sample(range(100))
ws = invert(gan, samples.images["sneaker"].clamp(-1, 1), "sneaker").ws
for domain in gan.domains[1:]:
    result, twins = gan.render(ws, domain), samples.images[domain]
    ratio = (result - twins).abs().mean() / (result - twins.roll(1, 0)).abs().mean()
    print(f"generated sneaker to {domain}: {ratio:.2f} as far from its twin as from another sample")

translators = {
    "Polymorphic-GAN": lambda a, b: gan.render(gan.encode(reals[a], a), b),
    "Sensorium": lambda a, b: sensorium.translate(reals[a], reals[b], to=b),
}
rows = {"content": torch.cat([reals["sneaker"][:5], reals["sandal"][:5]])}
for model, translate in translators.items():
    runs = {pair: timed(lambda p=pair, t=translate: t(*p)) for pair in permutations(gan.domains, 2)}
    by_target = {
        d: torch.cat([x for (_, b), (x, _) in runs.items() if b == d]) for d in gan.domains
    }
    scores = [evaluator.score(evaluator.observe(images), d) for d, images in by_target.items()]
    outline = fmean(iou(silhouette(x), silhouette(reals[a])) for (a, _), (x, _) in runs.items())
    means = {metric: round(fmean(s[metric] for s in scores), 3) for metric in scores[0]}
    each = 1000 * sum(t for _, t in runs.values()) / sum(len(x) for x, _ in runs.values())
    print(f"{model}: {means}, outline IoU {outline:.2f}, {each:.1f} ms an image")
    rows[f"{model}, to boot"] = torch.cat([runs[a, "boot"][0][:5] for a in ("sneaker", "sandal")])
sheets.grid(rows).save(picture)

"""Translation on held-out real shoes: the encoder against the optimiser."""

import sys
import time
from statistics import fmean

import torch

import polymorph
from polymorph.apps.inversion import invert
from polymorph.evaluation.subject import data_of

torch.set_grad_enabled(False)
(name,) = sys.argv[1:]
gan, dataset = polymorph.load(name), data_of(name)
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

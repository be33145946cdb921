"""Spread and coverage in the domain classifier's own features, beside those that `test` prints."""

import sys

import torch

import polymorph
from polymorph.evaluation.evaluator import Evaluator
from polymorph.evaluation.subject import data_of, settings_of
from polymorph.metrics import neighbours

torch.set_grad_enabled(False)
gan, dataset = polymorph.load(sys.argv[1]), data_of(sys.argv[1])
classifier = Evaluator(dataset, settings_of(sys.argv[1]).evaluation, gan.device).classifier
classifier.net.reset_classifier(0)
for domain, samples in gan.sample(range(1000)).images.items():
    reals, fakes = (
        torch.cat(list(map(classifier, x.split(100))))
        for x in (dataset.val(domain).images(), samples)
    )
    spread, coverage = neighbours.spread(reals, fakes), neighbours.coverage(reals, fakes)
    print(f"{domain}: spread {spread:.2f}, coverage {coverage:.2f}")

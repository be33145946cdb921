"""ImageNet's Inception as a judge of animals. No loss uses it."""

from functools import cache

import timm
import torch
from torch.nn import functional as F

from polymorph.metrics import alignment

CLASSES = {  # The animal's own, and its family's, which adds lynx or dingo.
    "cat": (range(281, 286), range(281, 294)),
    "dog": (range(151, 269), range(151, 281)),
    "wild": ([*range(269, 281), *range(286, 294)], [*range(151, 294)]),
}


@cache
def inception():
    return timm.create_model("inception_v3.tv_in1k", pretrained=True).eval()


def judged(images, domain):
    """Its features at 149 px, and the shares whose top class is of the domain."""
    # Unlike other ImageNet networks, it takes pixels from -1 to 1.
    parts = F.interpolate(images.clamp(-1, 1), 149, mode="bilinear").split(50)
    features = torch.cat([inception().forward_features(part).mean(dim=(2, 3)) for part in parts])
    top = inception().fc(features).argmax(dim=1)
    own, family = (torch.isin(top, torch.tensor(each)).float().mean() for each in CLASSES[domain])
    return features, f"{own:.1%} taken for it and {family:.1%} for its family"


def lead(first, second):
    return alignment.lead(*map(alignment.edge_layouts, (first, second)))


def probe(features):
    """A logistic regression from each domain's real `features`, with every domain weighted alike.

    It returns a function from features to the index of their domain.
    """
    x, counts = torch.cat(features), torch.tensor([len(each) for each in features])
    labels, mean, deviation = torch.repeat_interleave(counts), x.mean(dim=0), x.std(dim=0)
    weights = torch.zeros(x.shape[1] + 1, len(features), requires_grad=True)

    def logits(x):
        return (x - mean) / deviation @ weights[1:] + weights[0]

    def loss():
        weights.grad = None
        total = F.cross_entropy(logits(x), labels, 1 / counts) + 0.03 * weights[1:].square().sum()
        total.backward()
        return total

    torch.optim.LBFGS([weights], max_iter=200, line_search_fn="strong_wolfe").step(loss)
    return lambda x: logits(x).argmax(dim=1)

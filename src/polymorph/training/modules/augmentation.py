"""Adaptive discriminator augmentation, with a strength for each domain."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from polymorph.config.models import GANSettings
from polymorph.ops.augment import augment

# A discriminator learns a domain by heart in a number of epochs, so the strength may go from 0 to
# 1 in so many of them. Large domains keep the 500 kimg of Karras et al.
RAMP_EPOCHS = 100
LONGEST_RAMP = 500_000


class AdaptiveAugmentation(nn.Module):
    """Raises a domain's strength while its discriminator is too sure of the real images."""

    strength: Tensor
    ramp: Tensor
    excess: Tensor  # Of this step's real logits' mean sign over the target, for those that took it.

    def __init__(self, counts: Mapping[str, int], settings: GANSettings) -> None:
        super().__init__()
        self.domains, self.settings = list(counts), settings
        ramp = [min(LONGEST_RAMP, RAMP_EPOCHS * count) for count in counts.values()]
        self.register_buffer("strength", torch.zeros(len(counts)))
        self.register_buffer("ramp", torch.tensor(ramp).float(), persistent=False)
        self.register_buffer("excess", torch.zeros(len(counts)), persistent=False)

    def forward(self, images: Tensor, domain: str, rng: torch.Generator) -> Tensor:
        if not self.settings.augment:
            return images
        return augment(images, self.strength[self.domains.index(domain)], rng)

    def observe(self, domain: str, real_logits: Tensor, share: float) -> None:
        above = real_logits.detach().sign().mean() - self.settings.augment_target
        self.excess[self.domains.index(domain)] += share * above

    def adapt(self, batch_size: int, all_reduce: Callable[[Tensor], Tensor]) -> dict[str, Tensor]:
        """Take one step towards the target, and return the strengths."""
        excess = self.excess.clone()
        self.excess.zero_()
        if not self.settings.augment:
            return {}
        direction = all_reduce(excess).sign()
        self.strength.add_(direction * batch_size / self.ramp).clamp_(0, self.settings.augment_max)
        return dict(zip(self.domains, self.strength, strict=True))

"""How a layout core learns: by redrawing real pictures from their codes, under a discriminator."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor
from torch.nn import functional as F

from polymorph.models.generator import Scene
from polymorph.nets.backbones import resnet
from polymorph.nets.discriminators.pretrained import PretrainedDiscriminator
from polymorph.nets.layout.core import LayoutCore
from polymorph.nets.layout.encoder import LayoutEncoder
from polymorph.nets.layout.prior import MixturePrior
from polymorph.ops.precision import autocast
from polymorph.ops.warp import warp
from polymorph.runtime.randomness import stream
from polymorph.training.modules.base import MicroBatch
from polymorph.training.modules.codes import Codes

if TYPE_CHECKING:
    from polymorph.training.modules.gan import PolymorphicGANModule

IMAGES_PER_EXAMPLE = 6  # A new example is read each time so many images have been trained on.
REFIT_GROWTH = 1.5  # The prior is fitted again when there are so many times as many codes.


class Redrawing:
    """The losses of a module with a layout core. One batch of fakes serves both updates.

    A batch starts with redrawn examples, and as training goes on more of it is sampled from the
    prior. Redrawing teaches far faster than a discriminator does, and lets no picture be dropped.
    """

    def __init__(self, module: "PolymorphicGANModule") -> None:
        self.module, self.settings, self.gan = module, module.settings, module.generator
        self.codes: dict[str, Codes] = {}
        self._layouts: dict[str, tuple[Tensor, Tensor]] = {}
        self._judged: list[tuple[str, float, list[Tensor], list[Tensor]]] = []
        self._prior_codes = 0

    def images_seen(self, domain: str) -> int:
        module = self.module
        return module.images + module.earlier_images * (domain == self.gan.domains[0])

    def examples(self, domain: str) -> Tensor:
        """The codes that the domain's steps draw from by now."""
        more = int(self.images_seen(domain) / IMAGES_PER_EXAMPLE)
        return self.codes[domain].first(self.settings.layout_pictures + more)

    def keep_up(self) -> None:
        """Before a step: fit the encoders that are new, and the prior as examples are read."""
        if not self.codes:
            self._prior_codes = int(self._prior.fitted_on)
            for domain in self.module.domains:
                self._start(domain)
            if self.module.kimg == 0 and self.gan.domains[0] in self.codes:
                self._prior_codes = 0  # A given parent's prior may be of other pictures.
        if (parent := self.gan.domains[0]) in self.codes:
            self._fit_prior(parent)

    def _start(self, domain: str) -> None:
        module, encoder = self.module, self._encoder(domain)
        self.codes[domain] = Codes(module.dataset.train(domain), encoder, self.settings.mirror)
        if not encoder.fitted:
            self._fit_everywhere(partial(self._fit_encoder, domain))
        if not self._prior_codes:
            self._fit_prior(domain)
        self._layouts[domain] = encoder.layout_basis()

    def _fit_encoder(self, domain: str) -> None:
        encoder, seen = (
            self._encoder(domain),
            self.codes[domain].seen(self.settings.layout_pictures),
        )
        if self._prior_codes:
            encoder.fit_to(self._encoder(self.gan.domains[0]), self._prior.spread(), *seen)
            return
        encoder.fit(*seen)
        for core in self.gan.modules():
            if isinstance(core, LayoutCore):
                core.mean_layout, core.layout_basis = map(torch.clone, encoder.layout_basis())

    def _fit_prior(self, domain: str) -> None:
        codes, known = self.examples(domain), self._prior_codes
        if len(codes) > known and len(codes) >= min(REFIT_GROWTH * known, len(self.codes[domain])):
            for prior in self.gan.modules():
                if isinstance(prior, MixturePrior):
                    self._fit_everywhere(partial(prior.fit, codes))
            self._prior_codes = len(codes)

    def _fit_everywhere(self, fit: Callable[[], None]) -> None:
        """Devices could disagree on an eigenvector's sign, so all take the first one's result."""
        module = self.module
        if module.global_rank == 0:
            fit()
        fitted = module.trainer.strategy.broadcast(
            {k: v.cpu() for k, v in self.gan.named_buffers()}
        )
        for gan in (self.gan, module.average):
            gan.load_state_dict(fitted, strict=False)

    def generator_losses(self, batches: Sequence[MicroBatch]) -> Iterator[Tensor]:
        self._judged = []
        for number, batch in enumerate(batches):
            for domain in self.module.domains:
                yield self._generator_loss(batch, domain, number) * self.module.weights[domain]

    def _generator_loss(self, batch: MicroBatch, domain: str, number: int) -> Tensor:
        module, settings = self.module, self.settings
        key = (module.seed, domain, module.global_rank, module.images, number)
        reals, ws, redrawn = self._targets(batch, domain, stream("examples", *key))
        scene = self.gan.scene(
            ws, self.gan.core.fresh_noise(len(ws), module.rng), domain != self.gan.domains[0]
        )
        fakes, morph = module.draw(scene, domain)

        # Both sides are augmented and shifted alike, so that one look serves every loss.
        shift, sides = resnet.any_shift(), []
        for images in (reals, fakes):
            images = module.augment(images, domain, stream("view", *key, device=module.device))
            with autocast(module.device, torch.bfloat16 if module.in_bf16 else None):
                sides.append(resnet.stages(images, shift))
        real, fake = sides
        self._judged.append((domain, batch.share, real, [x.detach() for x in fake]))

        record = partial(module.record_loss, domain=domain, share=batch.share)
        gaps = (
            (a[:redrawn] - b[:redrawn]).abs().sum() / a.numel()
            for a, b in zip(fake, real, strict=True)
        )
        loss = settings.redraw_weight * record(
            "redraw", value=torch.stack([g.float() for g in gaps]).sum()
        )
        loss = loss + settings.redraw_weight * batch.share * F.relu(fakes.abs() - 1).mean()
        adversarial = module.fooling(self._logits(fake, domain), domain, batch.share)
        if self.images_seen(domain) >= 1000 * settings.redraw_kimg:
            loss = loss + adversarial
        if morph is not None and settings.follow_weight:
            following = record("follow", value=self._layout_gap(scene, morph, domain))
            loss = loss + settings.follow_weight * following
        return module.with_other_terms(loss, scene, fakes, morph, domain, batch.share)

    def discriminator_losses(self, batches: Sequence[MicroBatch]) -> Iterator[Tensor]:
        while self._judged:
            domain, share, real, fake = self._judged.pop()
            both = self._logits(list(map(torch.cat, zip(real, fake, strict=True))), domain)
            real_logits, fake_logits = both.chunk(2)
            yield self.module.telling_apart(real_logits, fake_logits, domain, share)

    def _targets(
        self, batch: MicroBatch, domain: str, rng: torch.Generator
    ) -> tuple[Tensor, Tensor, int]:
        """Real images, styles, and how many of the first of each belong together."""
        module, settings = self.module, self.settings
        progress = min(1, self.images_seen(domain) / (1000 * settings.sampled_kimg))
        sampled = len(batch) * settings.sampled_share * progress
        redrawn = len(batch) - min(len(batch), int(sampled + torch.rand((), generator=rng)))
        reals, ws = module.reals(batch, domain), module.random_styles(len(batch))
        if redrawn:
            codes = self.examples(domain)
            chosen = torch.randint(len(codes), (redrawn,), generator=rng)
            reals = torch.cat([self.codes[domain].images(chosen.tolist()), reals[redrawn:]])
            w = codes[chosen.to(codes.device, non_blocking=codes.is_cuda)]
            w = w.repeat(1, self.gan.w_dim // w.shape[1])  # A separate baseline has one a domain.
            ws = torch.cat([self.gan.styles(w), ws[redrawn:]])
        return reals, ws, redrawn

    def _logits(self, stages: list[Tensor], domain: str) -> Tensor:
        critic = self.module.discriminators.of(domain)
        if isinstance(critic, PretrainedDiscriminator):
            return critic.judge(stages)
        logits: Tensor = self.module.discriminators(stages[-1] / 2, domain)
        return logits

    def _layout_gap(self, scene: Scene, morph: Tensor, domain: str) -> Tensor:
        """A code gives a layout in each domain, and the map should move the parent's onto it."""
        core, w = self.gan.core, scene.ws[:, 0]
        assert isinstance(core, LayoutCore)
        parent, child = (
            F.interpolate(layout, morph.shape[2:], mode="bilinear")
            for layout in (core.layout(w), core.layout(w, self._layouts[domain]))
        )
        return F.mse_loss(warp(parent, morph), child)

    def _encoder(self, domain: str) -> LayoutEncoder:
        return cast(LayoutEncoder, self.gan.encoder(domain))

    @property
    def _prior(self) -> MixturePrior:
        return cast(MixturePrior, self.gan.mapping)

"""Training Sensorium, by reconstruction alone (section 3.1)."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from polymorph import losses
from polymorph.conditioning import maps
from polymorph.config.architecture import ConditioningSpec, SensoriumSpec
from polymorph.config.models import SensoriumSettings
from polymorph.errors import PolymorphError
from polymorph.images import sheets
from polymorph.models.sensorium import Sensorium
from polymorph.nets.backbones.vgg import VGGFeatures
from polymorph.nets.discriminators.base import Discriminators
from polymorph.nets.discriminators.patch import PatchDiscriminator
from polymorph.nets.sensorium.style import VariationalEncoder
from polymorph.runtime.randomness import normal, uniform
from polymorph.training.modules.base import MicroBatch, StageModule

GENERATOR, DISCRIMINATOR = 0, 1
LAYER_WEIGHTS = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1)  # wᵢ of equation 1: deeper layers count more.
KL_WEIGHT = 0.05  # SPADE's.


def sensorium_spec(
    settings: SensoriumSettings,
    domains: tuple[str, ...],
    size: int,
    channels: int,
    conditioning: tuple[ConditioningSpec, ...],
) -> SensoriumSpec:
    """The coarsest level is a 32nd of the image's size, and never under 4 px."""
    levels = min(6, size.bit_length() - 2)
    widths = (
        min(settings.sensorium_max_width, settings.sensorium_width << i) for i in range(levels)
    )
    switches = (settings.content_encoder, settings.fusion, settings.per_domain)
    return SensoriumSpec(
        domains,
        size,
        channels,
        conditioning,
        tuple(widths)[::-1],
        settings.fusion_width,
        settings.style_dim,
        *switches,
        spade=settings.spade,
    )


class SensoriumModule(StageModule[SensoriumSettings, Sensorium]):
    """Each picture is redrawn from its own conditioning and its own style."""

    settings_class = SensoriumSettings
    discriminators: Discriminators

    def build(self) -> None:
        dataset, settings = self.dataset, self.settings
        if self.base:
            raise PolymorphError("Sensorium trains from scratch, and takes no parent or add_to.")
        if not dataset.manifest.conditioning:
            raise PolymorphError(
                "Sensorium needs conditioning, and the dataset has none. Prepare it with, say, "
                "--conditioning edges, or give fit plain folders and --data.conditioning edges."
            )
        spec = sensorium_spec(
            settings, dataset.domains, dataset.size, dataset.channels, dataset.manifest.conditioning
        )
        self.generator = Sensorium(spec)
        nets = map(self.build_discriminator, spec.domains[: None if spec.per_domain else 1])
        self.discriminators = Discriminators(spec.domains, list(nets))
        # In a list, so that it stays out of train mode, DDP and checkpoints.
        self.vgg = (
            [] if settings.vgg == "none" else [VGGFeatures(settings.vgg, settings.vgg_layers)]
        )

    def build_discriminator(self, domain: str) -> nn.Module:
        """Any module from images to logits. Only ours gives layers for the feature loss."""
        spec = self.generator.spec
        channels = spec.channels + spec.spade * maps.expanded_channels(self.generator.planes)
        return PatchDiscriminator(PatchDiscriminator.spec_for(spec.widths, channels, 1))

    def forward(self, content: Tensor, style: Tensor | None = None, **options: Any) -> Tensor:
        """The averaged model's `translate`."""
        return self.average.translate(content, style, **options)

    def discriminate(self, images: Tensor, planes: Tensor, domain: str) -> list[list[Tensor]]:
        """For each scale, any hidden layers and last the logits."""
        net, model = self.discriminators.of(domain), self.generator
        if self.settings.spade:
            conditioning = maps.expand(planes, model.planes, model.resolution)
            images = torch.cat(
                [images, conditioning.repeat(len(images) // len(planes), 1, 1, 1)], 1
            )
        return net.activations(images) if isinstance(net, PatchDiscriminator) else [[net(images)]]

    def train_on(self, batches: Sequence[MicroBatch], batch_size: int) -> None:
        """One batch of reconstructions serves both updates."""
        judged: list[tuple[str, Tensor, Tensor, Tensor, float]] = []

        def generator_losses() -> Iterator[Tensor]:
            for batch in batches:
                for domain in batch.pixels:
                    reals, planes = self.conditioned(batch, domain)
                    fakes, terms = self.reconstruct(reals, planes, domain)
                    judged.append((domain, reals, fakes.detach(), planes, batch.share))
                    parts = [self.record_loss(k, domain, v, batch.share) for k, v in terms.items()]
                    yield self.with_extra_losses(
                        torch.stack(parts).sum(), fakes, domain, batch.share
                    )

        self.step_optimizer(GENERATOR, generator_losses())
        self.step_optimizer(DISCRIMINATOR, (self.discriminator_loss(*each) for each in judged))
        # The statistics of SPADE's batch and spectral norms, equal in all processes.
        for average, live in zip(
            *(m.generator.buffers() for m in (self.average, self.generator)), strict=True
        ):
            average.copy_(
                live.copy_(self.all_reduce_mean(live)) if live.is_floating_point() else live
            )

    def conditioned(self, batch: MicroBatch, domain: str) -> tuple[Tensor, Tensor]:
        """Real images and their planes, flipped together."""
        pixels, channels = batch.pixels[domain], self.dataset.channels
        if self.settings.mirror:
            mirrored = [
                pixels[:, :channels].flip(3),
                maps.flip(pixels[:, channels:], self.generator.planes),
            ]
            flips = uniform(self.rng, len(pixels), 1, 1, 1) < 0.5
            pixels = torch.where(flips, torch.cat(mirrored, dim=1), pixels)
        return sheets.from_bytes(pixels[:, :channels]), pixels[:, channels:]

    def reconstruct(
        self, reals: Tensor, planes: Tensor, domain: str
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The reconstructions, and the generator's weighted losses by name."""
        settings, terms = self.settings, {}
        with self.autocast():
            encoder = self.generator.style_encoder(domain)
            if isinstance(encoder, VariationalEncoder):
                mean, log_variance = (x.float() for x in encoder.distribution(reals))
                style = mean + (log_variance / 2).exp() * normal(self.rng, *mean.shape)
                terms["kl"] = KL_WEIGHT * losses.kl_divergence(mean, log_variance)
            else:
                style = encoder(reals)
            fakes = self.generator(planes, style)

            with torch.no_grad():
                of_reals = [
                    x for scale in self.discriminate(reals, planes, domain) for x in scale[:-1]
                ]
            scales = self.discriminate(fakes, planes, domain)
            terms["generator"] = -torch.stack([scale[-1].float().mean() for scale in scales]).mean()
            of_fakes = [x for scale in scales for x in scale[:-1]]
            if of_fakes:
                depth = len(of_fakes) // len(scales)
                layers = (1,) * depth if settings.spade else LAYER_WEIGHTS[-depth:]
                scale = settings.feature_weight / len(scales) * depth / sum(layers)
                weights = [scale * weight for weight in layers] * len(scales)
                terms["features"] = losses.feature_l1(of_fakes, of_reals, weights)
            for vgg in self.vgg:
                stages = vgg.to(self.device)(fakes)
                weights = [settings.vgg_weight * w for w in LAYER_WEIGHTS[-len(stages) :]]
                terms["vgg"] = losses.feature_l1(stages, vgg(reals), weights)
        if settings.pixel_weight:
            terms["pixels"] = settings.pixel_weight * F.l1_loss(fakes, reals)
        return fakes, terms

    def discriminator_loss(
        self, domain: str, reals: Tensor, fakes: Tensor, planes: Tensor, share: float
    ) -> Tensor:
        with self.autocast():
            scales = self.discriminate(torch.cat([reals, fakes]), planes, domain)
        loss = torch.stack([losses.hinge(*scale[-1].float().chunk(2)) for scale in scales]).mean()
        return self.record_loss("discriminator", domain, loss, share)

    def configure_optimizers(self) -> list[torch.optim.Adam]:
        lr = self.settings.lr
        rates = (
            (self.generator, lr),
            (self.discriminators, lr * self.settings.discriminator_lr_ratio),
        )
        return [
            self.adam([{"params": n.parameters(), "lr": rate}], (0.0, 0.9)) for n, rate in rates
        ]

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if self.settings.compile:
            self.generator.generator.compile()

    def probe(self, images: int) -> None:
        self.rng, domain = torch.Generator(self.device), self.dataset.domains[0]
        pixels = self.dataset.train(domain).centred([0] * images).to(self.device)
        self.reconstruct(*self.conditioned(MicroBatch({domain: pixels}, 1), domain), domain)

    @torch.no_grad()
    def finish_average(self) -> None:
        model = self.average
        for domain, bank in zip(model.domains, model.bank, strict=True):
            pictures = self.dataset.train(domain)
            references = pictures.images(i % len(pictures) for i in range(len(bank)))
            bank.copy_(
                torch.cat(
                    [model.encode_style(x, domain) for x in references.split(model.batch_size)]
                )
            )

    @torch.no_grad()
    def pictures(self) -> dict[str, Image.Image]:
        """Held-out pictures, their conditioning, and each redrawn in every domain."""
        model, dataset = self.average, self.dataset
        each = max(1, 9 // len(model.domains))
        held_out = [
            dataset.val(d).centred(i % len(dataset.val(d)) for i in range(each))
            for d in model.domains
        ]
        pixels = torch.cat(held_out).to(self.device)
        content, planes = (
            sheets.from_bytes(pixels[:, : model.channels]),
            pixels[:, model.channels :],
        )
        rows = {
            "content": content,
            "conditioning": maps.to_colours(planes, model.planes, model.resolution),
        }
        for domain in model.domains:
            styles = model.stored_styles(domain, range(len(content)))
            rows[f"to {domain}"] = model.translate(content, styles, to=domain, planes=planes)
        return {"grid": sheets.grid(rows)}

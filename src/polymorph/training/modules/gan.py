"""Training Polymorphic-GAN (section 3.5), its parent, and its baselines."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from polymorph import losses
from polymorph.checkpoints.foreign import read_any
from polymorph.checkpoints.model_file import ModelFile
from polymorph.config.settings import ModelSettings
from polymorph.data.dataset import Dataset
from polymorph.models.generator import Scene
from polymorph.nets.discriminators.residual import Discriminator
from polymorph.nets.stylegan2.core import Core
from polymorph.nets.stylegan2.mapping import Mapping
from polymorph.ops.convolution import gradient_penalty
from polymorph.runtime.randomness import normal, seeded, uniform
from polymorph.training.datamodule import MultiDomainDataModule
from polymorph.training.modules import assembly
from polymorph.training.modules.augmentation import AdaptiveAugmentation
from polymorph.training.modules.base import MicroBatch, StageModule, update_average
from polymorph.training.modules.colour import ColourConsistency, some_of

GENERATOR, DISCRIMINATORS = 0, 1


class PolymorphicGANModule(StageModule):
    """Trains the data's domains from `parent`, onto the frozen model `add_to`, or from scratch."""

    path_means: Tensor

    def __init__(
        self,
        data: MultiDomainDataModule | Dataset,
        settings: ModelSettings | None = None,
        *,
        parent: str | Path | ModelFile | None = None,
        add_to: str | Path | ModelFile | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(data, settings or ModelSettings(), seed)
        dataset, settings, base = self.dataset, self.settings, parent or add_to
        with seeded(seed, "weights"):
            if base is None:
                nets = assembly.from_scratch(
                    settings, dataset.domains, dataset.size, dataset.channels
                )
            else:
                base = base if isinstance(base, ModelFile) else read_any(base)
                assembly.generator_of(base, "--parent").check_data(dataset.size, dataset.channels)
                start = assembly.added_to if add_to else assembly.from_parent
                nets = start(settings, dataset.domains, base)
        self.generator, self.discriminators = nets.generator, nets.discriminators
        self.domains = nets.trained
        self.origin = base.origin if base and add_to else dataset.manifest.origin
        self.core_lr_ratio = settings.core_lr_ratio if parent else 1.0
        self.average = deepcopy(self.generator).requires_grad_(False).eval()
        data_of_model = base.model if base and add_to else dataset.manifest
        self.average.crop, self.average.reading = data_of_model.crop, data_of_model.reading
        counts = {domain: dataset.counts[domain] for domain in self.domains}
        # Domains that share no weights gain nothing from being weighed against each other.
        by_size = settings.weight_by_size and self.generator.spec.kind != "separate"
        self.weights = {d: n / max(counts.values()) if by_size else 1.0 for d, n in counts.items()}
        self.augment = AdaptiveAugmentation(counts, settings)
        self.colour = ColourConsistency(self._examples()) if settings.colour_weight else None
        self.register_buffer("path_means", torch.zeros(len(self.domains)))

    def _examples(self) -> dict[str, Tensor]:
        """Images of the parent and the domains that learn. A parent with no data draws its own."""
        parent, dataset = self.generator.domains[0], self.dataset
        return {
            domain: some_of(dataset.train(domain))
            if domain in dataset.domains
            else self.average.sample(range(64)).images[domain]
            for domain in dict.fromkeys([parent, *self.domains])
        }

    def train_on(self, passes: Sequence[MicroBatch], batch_size: int) -> None:
        settings = self.settings
        self.step_optimizer(GENERATOR, self.generator_losses(passes))
        if settings.path_weight and self.steps % settings.path_every == 0:
            self.step_optimizer(GENERATOR, self.path_length_penalties(passes))
        self.step_optimizer(DISCRIMINATORS, self.discriminator_losses(passes))
        if settings.r1_weight and self.steps % settings.r1_every == 0:
            self.step_optimizer(DISCRIMINATORS, self.r1_penalties(passes))

        for domain, strength in self.augment.adapt(batch_size, self.all_reduce_mean).items():
            self.record_loss(f"augment/{domain}", strength)
        seen = self.images + batch_size
        update_average(self.average, self.generator, batch_size, seen, settings.average_kimg)

    def generator_losses(self, passes: Sequence[MicroBatch]) -> Iterator[Tensor]:
        """The non-saturating loss of each domain, from one pass of the core."""
        for part in passes:
            scene = self.random_scene(len(part))
            shared = _Detached(scene)
            for domain in self.domains:
                fakes = self.generator.draw(shared.scene, domain)
                loss = losses.non_saturating(self.discriminate(fakes, domain))
                loss = self.record_loss(f"generator/{domain}", loss, part.share)
                if self.colour and domain != self.generator.domains[0]:
                    with torch.no_grad():
                        twins = self.generator.draw(scene, self.generator.domains[0])
                    colour = self.colour(fakes, domain, twins)
                    colour = self.record_loss(f"colour/{domain}", colour, part.share)
                    loss = loss + self.settings.colour_weight * colour
                yield loss * self.weights[domain]
            yield from shared.surrogate_loss()

    def discriminator_losses(self, passes: Sequence[MicroBatch]) -> Iterator[Tensor]:
        for part in passes:
            with torch.no_grad():
                scene = self.random_scene(len(part))
                fakes = {domain: self.generator.draw(scene, domain) for domain in self.domains}
                del scene
            for domain in self.domains:
                real_logits = self.discriminate(self.reals(part, domain), domain)
                self.augment.observe(domain, real_logits, part.share)
                loss = losses.logistic(real_logits, self.discriminate(fakes[domain], domain))
                yield self.record_loss(f"discriminator/{domain}", loss, part.share)

    def r1_penalties(self, passes: Sequence[MicroBatch]) -> Iterator[Tensor]:
        for part in passes:
            for domain in self.domains:
                reals = self.reals(part, domain).requires_grad_()
                with gradient_penalty(), self._uncompiled():
                    penalty = losses.r1(self.discriminate(reals, domain), reals)
                penalty = self.record_loss(f"r1/{domain}", penalty, part.share)
                yield penalty * (self.settings.r1_weight * self.settings.r1_every)

    def path_length_penalties(self, passes: Sequence[MicroBatch]) -> Iterator[Tensor]:
        """On half the batch, and on one domain, whose turn it is."""
        visits, index = divmod(self.steps // self.settings.path_every, len(self.domains))
        domain = self.domains[index]
        # A plain mean at first: a running mean from zero would pull a trained parent out of shape.
        rate = max(0.01, 1 / (visits + 1))
        sizes = [len(part) // 2 for part in passes if len(part) > 1] or [1] * -(-len(passes) // 2)
        mean = torch.zeros_like(self.path_means[index])
        for size in sizes:
            with gradient_penalty(), self._uncompiled():
                ws = self.random_styles(size).requires_grad_()
                noise = self.generator.core.fresh_noise(size, self.rng)
                morphing = domain != self.generator.domains[0]
                images = self.generator.draw(self.generator.scene(ws, noise, morphing), domain)
                lengths = losses.path_lengths(images, ws, normal(self.rng, *images.shape))
            share = size / sum(sizes)
            mean += share * lengths.detach().mean()
            target = self.path_means[index].lerp(lengths.detach().mean(), rate)
            penalty = self.record_loss(f"path/{domain}", (lengths - target).square().mean(), share)
            weight = self.settings.path_weight * self.settings.path_every
            yield penalty * (weight * self.weights[domain])
        self.path_means[index].lerp_(self.all_reduce_mean(mean), rate)

    def random_styles(self, count: int) -> Tensor:
        """`(B, num_ws, w_dim)`. With style mixing, the later layers take a second latent."""
        generator = self.generator
        first, second = generator.map(normal(self.rng, 2 * count, generator.z_dim)).chunk(2)
        crossover = 1 + uniform(self.rng, count, 1, 1) * (generator.num_ws - 1)
        mixed = uniform(self.rng, count, 1, 1) < self.settings.mixing
        layer = torch.arange(generator.num_ws, device=self.device)[:, None]
        return torch.where(mixed & (layer >= crossover.floor()), second[:, None], first[:, None])

    def random_scene(self, count: int) -> Scene:
        noise = self.generator.core.fresh_noise(count, self.rng)
        return self.generator.scene(self.random_styles(count), noise)

    def discriminate(self, images: Tensor, domain: str) -> Tensor:
        logits: Tensor = self.discriminators(self.augment(images, domain, self.rng), domain)
        return logits

    def _uncompiled(self) -> AbstractContextManager[Any]:
        """Compiled code has no second derivative."""
        return torch.compiler.set_stance("force_eager") if self.settings.compile else nullcontext()

    def configure_optimizers(self) -> list[torch.optim.Adam]:
        """StyleGAN2's Adam, corrected for the extra steps that the lazy regularisers take."""
        settings = self.settings
        g = settings.path_every / (settings.path_every + 1) if settings.path_weight else 1
        d = settings.r1_every / (settings.r1_every + 1) if settings.r1_weight else 1
        inherited = dict.fromkeys(self.generator.inherited_parameters())
        new = [p for p in self.generator.parameters() if p not in inherited]
        groups: list[dict[str, Any]] = [
            {"params": inherited, "lr": g * settings.lr * self.core_lr_ratio},
            {"params": new, "lr": g * settings.lr},
        ]
        critics = [{"params": self.discriminators.parameters(), "lr": d * settings.lr}]
        return [self.adam(groups, (0.0, 0.99**g)), self.adam(critics, (0.0, 0.99**d))]

    def setup(self, stage: str) -> None:
        super().setup(stage)
        for net in (*self.generator.modules(), *self.discriminators.modules()):
            if isinstance(net, Core | Discriminator):
                net.activation_dtype = torch.bfloat16 if self.in_bf16 else None
                if self.settings.compile:
                    net.compile()

    def probe(self, images: int) -> None:
        self.rng, domain = torch.Generator(self.device), self.domains[-1]
        self.discriminate(self.generator.draw(self.random_scene(images), domain), domain)

    def model_file(self) -> ModelFile:
        for live, averaged in zip(self.generator.modules(), self.average.modules(), strict=True):
            if isinstance(averaged, Mapping) and next(live.parameters()).requires_grad:
                averaged.measure_mean()
        return ModelFile(self.average, self.discriminators, self.origin)

    def pictures(self) -> dict[str, Image.Image]:
        samples = self.average.sample(range(8))
        if self.average.spec.morph is None:
            return {"grid": samples.grid()}
        return {"grid": samples.grid(), "morphs": samples.morph_grid()}


class _Detached:
    """A scene cut loose from the core, on which the domains' gradients add up one by one.

    Memory then holds the core's graph and one domain's, however many domains there are.
    """

    def __init__(self, scene: Scene) -> None:
        self._pairs: list[tuple[Tensor, Tensor]] = []
        self.scene = replace(
            scene,
            ws=self._cut(scene.ws),
            features=[self._cut(u) for u in scene.features],
            merged=None if scene.merged is None else self._cut(scene.merged),
        )

    def _cut(self, tensor: Tensor) -> Tensor:
        leaf = tensor.detach().requires_grad_(tensor.requires_grad)
        self._pairs.append((tensor, leaf))
        return leaf

    def surrogate_loss(self) -> Iterator[Tensor]:
        """A loss that carries the gathered gradients on into the core, unless that is frozen."""
        terms = [(t * leaf.grad).sum().float() for t, leaf in self._pairs if leaf.grad is not None]
        if terms:
            yield torch.stack(terms).sum()

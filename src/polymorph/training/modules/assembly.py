"""The networks that a GAN stage starts from: built, copied from the parent, and frozen."""

from dataclasses import dataclass, replace

import torch

from polymorph.checkpoints.model_file import ModelFile, build_generator
from polymorph.config.architecture import (
    CoreSpec,
    DiscriminatorSpec,
    GANSpec,
    Kind,
    MorphSpec,
    RendererSpec,
    level_widths,
)
from polymorph.config.settings import ModelSettings
from polymorph.errors import PolymorphError
from polymorph.models.generator import Generator
from polymorph.models.polymorphic import Child, PolymorphicGAN
from polymorph.nets.discriminators.residual import Discriminator, DomainDiscriminators
from polymorph.nets.stylegan2.core import Core


@dataclass(frozen=True)
class Networks:
    generator: Generator
    discriminators: DomainDiscriminators
    trained: tuple[str, ...]  # The domains that learn in this stage.


def gan_spec(
    settings: ModelSettings,
    domains: tuple[str, ...],
    size: int,
    channels: int,
    core: CoreSpec | None = None,
) -> GANSpec:
    """The architecture that the settings describe. A parent's own `core` wins."""
    core = core or CoreSpec(
        level_widths(size, settings.channel_base, settings.channel_max),
        channels,
        settings.z_dim,
        settings.w_dim,
        (settings.w_dim,) * (settings.mapping_layers - 1),
    )
    kind: Kind = "polymorphic"
    if len(domains) > 1 and settings.kind in ("conditional", "separate"):
        kind = "conditional" if settings.kind == "conditional" else "separate"
    if kind != "polymorphic" or len(domains) == 1:
        return GANSpec(kind, domains, core)
    heads = (settings.head_width or max(1, int(c * settings.head_ratio)) for c in core.widths)
    renderer = RendererSpec(tuple(heads), settings.shared_heads, settings.residual_heads)
    morph = MorphSpec(max(4, size // settings.morph_scale), settings.morph_width, settings.eta)
    return GANSpec(kind, domains, core, morph if settings.morph else None, renderer)


def generator_of(file: ModelFile, option: str) -> Generator:
    if not isinstance(file.model, Generator):
        raise PolymorphError(f"{option} takes a Polymorphic-GAN or StyleGAN2, not a Sensorium.")
    return file.model


def from_scratch(
    settings: ModelSettings, domains: tuple[str, ...], size: int, channels: int
) -> Networks:
    generator = build_generator(gan_spec(settings, domains, size, channels))
    if isinstance(generator, PolymorphicGAN):
        generator.start_from(generator)
    return Networks(generator, _discriminators(settings, generator, domains, None), domains)


def from_parent(settings: ModelSettings, domains: tuple[str, ...], file: ModelFile) -> Networks:
    """Section 3.5: core and discriminators start as the parent's, their first layers frozen."""
    parent = generator_of(file, "--parent")
    if parent.spec.kind == "conditional":
        raise PolymorphError(
            "A conditional baseline's core draws no domain alone, so is no parent."
        )
    spec = gan_spec(settings, domains, parent.resolution, parent.channels, parent.spec.core)
    generator = build_generator(spec)
    generator.start_from(parent)
    for core in generator.modules():
        if isinstance(core, Core):
            core.freeze(settings.frozen_core_layers)
    networks = Networks(generator, _discriminators(settings, generator, domains, file), domains)
    if spec.kind == "separate":  # FreezeD fine-tunes copies, and leaves the parent as it is.
        for part in (generator.mapping, generator.core, networks.discriminators.of(domains[0])):
            part.requires_grad_(False)
        return replace(networks, trained=domains[1:])
    return networks


def added_to(settings: ModelSettings, domains: tuple[str, ...], file: ModelFile) -> Networks:
    """New domains on a frozen model, so that every old one stays the same bit for bit."""
    old = generator_of(file, "--add-to")
    if not isinstance(old, PolymorphicGAN):
        raise PolymorphError("Domains can be added to a Polymorphic-GAN or StyleGAN2 only.")
    new = tuple(domain for domain in domains if domain not in old.domains)
    if not new:
        raise PolymorphError(f"The model already has {', '.join(domains)}, so nothing is new.")
    layout = old.spec
    if layout.renderer is None:
        layout = gan_spec(settings, old.domains + new, old.resolution, old.channels, layout.core)
    spec = replace(
        old.spec, domains=old.domains + new, morph=layout.morph, renderer=layout.renderer
    )
    generator = PolymorphicGAN(spec)
    if old.branches:
        for branch in generator.branches:
            assert isinstance(branch, Child)
            branch.start_like(old.branches[0])
    generator.start_from(old)
    old_weights = old.state_dict()
    generator.load_state_dict(old_weights, strict=False)
    for name, weight in generator.named_parameters():
        weight.requires_grad_(name not in old_weights)

    kept = file.discriminators.domains if file.discriminators else ()
    discriminators = _discriminators(settings, generator, kept + new, file)
    for domain in kept:
        assert file.discriminators is not None
        discriminators.of(domain).load_state_dict(file.discriminators.of(domain).state_dict())
        discriminators.of(domain).requires_grad_(False)
    return Networks(generator, discriminators, new)


def _discriminators(
    settings: ModelSettings, generator: Generator, domains: tuple[str, ...], file: ModelFile | None
) -> DomainDiscriminators:
    """Copies of the first discriminator in `file`, or fresh ones as wide as the core."""
    shared = generator.spec.kind == "conditional"
    given = file.discriminators if file else None
    if not isinstance(given, DomainDiscriminators):
        core = generator.spec.core
        spec = DiscriminatorSpec(core.widths, core.channels, settings.deviation_group)
        return DomainDiscriminators(spec, domains, shared)
    discriminators = DomainDiscriminators(given.spec, domains, shared)
    for net in discriminators.nets:
        assert isinstance(net, Discriminator)
        net.load_state_dict(given.nets[0].state_dict(), strict=False)
        net.freeze(settings.frozen_discriminator_layers)
        if net.projection is not None:
            torch.nn.init.zeros_(net.projection)
    return discriminators

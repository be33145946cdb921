"""Sensorium: redraws a picture's content in a reference's style."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from polymorph.conditioning import maps
from polymorph.conditioning.conditioner import Conditioner
from polymorph.conditioning.extractor import Extractor
from polymorph.config.architecture import SensoriumSpec
from polymorph.errors import PolymorphError
from polymorph.images.sheets import to_picture, to_pixels
from polymorph.models.base import DomainModel
from polymorph.nets.sensorium.content import PYRAMID_LEVELS, ContentEncoder
from polymorph.nets.sensorium.spade import SpadeGenerator
from polymorph.nets.sensorium.style import StyleEncoder, VariationalEncoder


class Sensorium(DomainModel):
    """G(H(Φ(content)), F(style)) of section 3. Images are `(B, C, H, W)` in [-1, 1]."""

    bank: Tensor  # Styles of training pictures `(domains, bank_size, style_dim)`.

    def __init__(self, spec: SensoriumSpec) -> None:
        super().__init__(spec.domains, spec.resolution, spec.channels)
        self.spec = spec
        self.planes = maps.planes_of(spec.conditioning)
        self.stride = 2 ** (len(spec.widths) - 1)
        self._conditioner: Conditioner | None = None

        widths, inputs = spec.widths, maps.expanded_channels(self.planes)
        self.content_encoder = ContentEncoder(inputs, widths) if spec.content_encoder else None
        self.style_encoders = nn.ModuleList(
            StyleEncoder(spec.channels, widths, spec.style_dim)
            if spec.fusion
            else VariationalEncoder(spec.channels, widths, spec.style_dim, spec.resolution)
            for _ in spec.domains[: None if spec.per_domain else 1]
        )
        # Without fusion, the style enters once, as SPADE's first feature map.
        self.from_style = None if spec.fusion else nn.Linear(spec.style_dim, widths[0] * 16)
        guide = widths[PYRAMID_LEVELS - 1] if spec.content_encoder else inputs
        fused = spec.style_dim if spec.fusion else 0
        self.generator = SpadeGenerator(
            widths, guide, spec.fusion_width, fused, spec.channels, spec.spade
        )
        self.register_buffer("bank", torch.zeros(len(spec.domains), spec.bank_size, spec.style_dim))

    @property
    def device(self) -> torch.device:
        return self.bank.device

    def use_extractors(self, *own: Extractor) -> None:
        """Supply the extractors of your own that the model was trained with."""
        self._conditioner = Conditioner.from_specs(self.spec.conditioning, own, str(self.device))

    @property
    def conditioner(self) -> Conditioner:
        """The extractors that the model records, which load when first needed."""
        if self._conditioner is None:
            self.use_extractors()
        assert self._conditioner is not None
        return self._conditioner

    def condition(self, images: Tensor) -> Tensor:
        """Φ: the images' conditioning planes, uint8 `(B, P, H, W)`."""
        self._check(images, "content")
        found = (self.conditioner(p, p.size) for p in map(to_picture, images))
        return torch.stack([torch.cat(list(map(to_pixels, each))) for each in found]).to(
            self.device
        )

    def style_encoder(self, domain: str) -> nn.Module:
        index = self.index(domain)
        return self.style_encoders[index if self.spec.per_domain else 0]

    def encode_style(self, images: Tensor, domain: str) -> Tensor:
        """F: styles `(B, style_dim)` of pictures of `domain`. Styles can be blended linearly."""
        self._check(images, "style")
        style: Tensor = self.style_encoder(domain)(images.to(self.device))
        return style

    def stored_styles(self, domain: str, seeds: Sequence[int]) -> Tensor:
        """Styles `(B, style_dim)` from the bank, for when there is no reference."""
        chosen = [seed % self.spec.bank_size for seed in seeds]
        return self.bank[self.index(domain), chosen]

    def forward(self, planes: Tensor, style: Tensor) -> Tensor:
        """G: images from conditioning planes `(B, P, H, W)` and styles. It is differentiable."""
        height, width = planes.shape[2:]
        conditioning = maps.expand(planes.to(self.device), self.planes, self.resolution)
        padding = (0, -width % self.stride, 0, -height % self.stride)
        guide = F.pad(conditioning, padding, mode="replicate") if any(padding) else conditioning
        coarsest = [side // self.stride for side in guide.shape[2:]]
        pyramid = []
        if self.content_encoder is not None:
            pyramid = self.content_encoder(guide)
            guide = pyramid[-1]
        if self.from_style is not None:
            start = F.interpolate(
                self.from_style(style).unflatten(1, (-1, 4, 4)), coarsest, mode="bilinear"
            )
            start = start.contiguous(memory_format=torch.channels_last)
            pyramid = [start + pyramid[0], *pyramid[1:]] if pyramid else [start]
        images: Tensor = self.generator(pyramid, guide, style)
        return images[:, :, :height, :width]

    @torch.no_grad()
    def translate(
        self,
        content: Tensor,
        style: Tensor | None = None,
        *,
        to: str,
        seed: int = 0,
        planes: Tensor | None = None,
    ) -> Tensor:
        """Redraw `content` in the domain `to`.

        `style` is one reference of that domain or one for each content, as images or as styles.
        Without it, `seed` picks a stored style. `planes` replaces the extraction of conditioning.
        """
        self.index(to)
        if style is None:
            style = self.stored_styles(to, [seed])
        elif style.ndim != 2:
            style = self.encode_style(style, to)
        if len(style) not in (1, len(content)) or style.shape[1] != self.spec.style_dim:
            raise PolymorphError(
                f"Give one style, or one for each of the {len(content)} contents, "
                f"not {len(style)}. A style is an image or {self.spec.style_dim} numbers."
            )
        planes = self.condition(content) if planes is None else planes
        styles = style.to(self.device).expand(len(content), -1)
        parts = zip(planes.split(self.batch_size), styles.split(self.batch_size), strict=True)
        return torch.cat([self(*part) for part in parts])

    def _check(self, images: Tensor, role: str) -> None:
        least = 2 * self.stride
        if images.ndim != 4 or images.shape[1] != self.channels or min(images.shape[2:]) < least:
            raise PolymorphError(
                f"The {role} must be images of shape (B, {self.channels}, H, W), at least "
                f"{least} px a side, not {tuple(images.shape)}."
            )

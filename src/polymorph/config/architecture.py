"""What a model is made of. A model file's header holds one of these, as JSON."""

from dataclasses import dataclass
from typing import Literal

from polymorph.errors import PolymorphError
from polymorph.runtime.files import check_domain_names

RESOLUTIONS = (32, 64, 128, 256, 512, 1024)
DINOV2_WIDTH = 384
COLOURED_PLANES = 8  # The planes of a layout whose colours `w` describes.

Directions = tuple[tuple[float, ...], ...]  # In DINOv2's features, one for each plane.


def check_resolution(size: int) -> None:
    if size not in RESOLUTIONS:
        raise PolymorphError(f"The size must be a power of two from 32 to 1024, not {size}.")


def level_widths(resolution: int, channel_base: int, channel_max: int) -> tuple[int, ...]:
    """StyleGAN2's channels at 4, 8, 16... px."""
    levels = resolution.bit_length() - 2
    return tuple(max(1, min(channel_base // (4 << i), channel_max)) for i in range(levels))


@dataclass(frozen=True)
class LayoutSpec:
    """A layout core's map, the shares of `w` for layout, identity and colours, and its prior."""

    planes: int
    grid: int
    ranks: tuple[int, int, int]
    components: int

    def __post_init__(self) -> None:
        if not (1 <= self.planes <= 64 and self.grid in (4, 8, 16)):
            raise PolymorphError("A layout has 1 to 64 planes, on a grid of 4, 8 or 16.")
        if not (min(self.ranks) >= 1 and sum(self.ranks) <= 1024 and 1 <= self.components <= 256):
            raise PolymorphError(
                "A layout core's w has three parts of up to 1,024 numbers in all, "
                "and its prior 1 to 256 components."
            )

    @property
    def sizes(self) -> tuple[int, int, int]:
        """How many numbers describe a picture's layout, identity and colours."""
        return self.planes * self.grid**2, DINOV2_WIDTH, 3 + 3 * min(self.planes, COLOURED_PLANES)


@dataclass(frozen=True)
class CoreSpec:
    """A StyleGAN2 generator. `widths` run from the 4 px level up, and so fix the resolution."""

    widths: tuple[int, ...]
    channels: int
    z_dim: int
    w_dim: int
    mapping_widths: tuple[int, ...]  # Of the hidden layers: the last layer has `w_dim`.
    clamp: float | None = None
    layout: LayoutSpec | None = None
    seeds: Literal["polymorph", "nvidia"] = "polymorph"  # Whose rule turns a seed into `z`.

    def __post_init__(self) -> None:
        check_resolution(self.resolution)
        if self.layout and not self.z_dim - 1 == self.w_dim == sum(self.layout.ranks):
            raise PolymorphError("The lengths of z and w do not match the layout's.")
        if self.channels not in (1, 3):
            raise PolymorphError(f"Images must have 1 or 3 channels, not {self.channels}.")
        if len(self.mapping_widths) >= 64:
            raise PolymorphError("The mapping network may have at most 64 layers.")

    @property
    def resolution(self) -> int:
        return 2 << len(self.widths)

    @property
    def num_ws(self) -> int:
        return 2 * len(self.widths)


@dataclass(frozen=True)
class MorphSpec:
    """MorphNet (appendix A.2): the map's size in pixels, the layers' width, and η.

    With `velocity` it gives a velocity field, and the map is that field's flow.
    """

    size: int
    width: int
    eta: float
    velocity: bool = False

    def __post_init__(self) -> None:
        if not (1 <= self.size <= RESOLUTIONS[-1] and self.width >= 4 and self.eta > 0):
            raise PolymorphError("MorphNet needs a size from 1 to 1024, width >= 4 and eta > 0.")


@dataclass(frozen=True)
class RendererSpec:
    """A renderer (appendix A.3): each level's head width, and how many coarse heads are shared."""

    widths: tuple[int, ...]
    shared: int
    residual: bool
    chained: bool = False  # Each head also reads the hidden layer of the one before.

    def __post_init__(self) -> None:
        if not 0 <= self.shared < len(self.widths):
            raise PolymorphError(
                f"shared_heads must be from 0 to {len(self.widths) - 1} at this size, "
                f"not {self.shared}."
            )


@dataclass(frozen=True)
class GANSpec:
    """A generator of several domains, parent first."""

    kind: str
    domains: tuple[str, ...]
    core: CoreSpec
    morph: MorphSpec | None = None
    renderer: RendererSpec | None = None
    encoders: tuple[str, ...] = ()  # The domains that have an encoder.
    encoder_widths: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        check_domain_names(self.domains)
        if self.morph and self.morph.size > self.core.resolution:
            raise PolymorphError("The morph map is larger than the image.")
        if len(self.encoders) > len(self.domains) or not set(self.encoders) <= set(self.domains):
            raise PolymorphError("The model lists an encoder for a domain that it lacks.")
        levels = len(self.core.widths)
        if self.encoders and not self.core.layout and len(self.encoder_widths) != levels:
            raise PolymorphError("The encoders' levels do not match the core's.")


@dataclass(frozen=True)
class Plane:
    """One uint8 plane of stored conditioning, and how to read it.

    `values` are a quantity from 0 to 255. `labels` are class ids below `classes`. `points` are
    zero except at keypoints, which hold their number from 1. `scores` are deviations from 128.
    Under a flip the ids in each pair of `swaps` trade places, and `signed` values (128 is zero)
    change sign.
    """

    kind: Literal["values", "labels", "points", "scores"] = "values"
    classes: int = 1
    swaps: tuple[tuple[int, int], ...] = ()
    signed: bool = False

    def __post_init__(self) -> None:
        ids = [each for pair in self.swaps for each in pair]
        if not (1 <= self.classes <= 256 and all(0 <= each <= 255 for each in ids)):
            raise PolymorphError("A conditioning plane holds ids from 0 to 255.")


@dataclass(frozen=True)
class ConditioningSpec:
    """One kind of conditioning: its name as `--conditioning` takes it, and what it stores."""

    name: str
    planes: tuple[Plane, ...]
    directions: Directions = ()  # A layout's.

    def __post_init__(self) -> None:
        if self.directions and [*map(len, self.directions)] != [DINOV2_WIDTH] * len(self.planes):
            raise PolymorphError("A layout's directions do not match its planes.")


@dataclass(frozen=True)
class SensoriumSpec:
    """Sensorium, or one of its ablations (figure 3). `widths` run from the coarsest level up."""

    domains: tuple[str, ...]
    resolution: int
    channels: int
    conditioning: tuple[ConditioningSpec, ...]
    widths: tuple[int, ...]
    fusion_width: int
    style_dim: int = 256
    content_encoder: bool = True  # From ablation C on.
    fusion: bool = True  # From D on; without it, the style is SPADE's VAE.
    per_domain: bool = True  # E.
    bank_size: int = 64
    spade: bool = False  # A and B: the blocks as Park et al. published them.
    coarse_fusion: bool = False  # Fusion runs at the content's size, and is enlarged from there.
    added: tuple[str, ...] = ()  # The domains that have a generator of their own.

    def __post_init__(self) -> None:
        check_domain_names(self.domains)
        check_resolution(self.resolution)
        if self.channels not in (1, 3) or not self.conditioning or not 4 <= len(self.widths) <= 6:
            raise PolymorphError("Sensorium needs 1 or 3 channels, conditioning and 4 to 6 levels.")
        if self.added != self.domains[1:][max(0, len(self.domains) - 1 - len(self.added)) :]:
            raise PolymorphError("Its added domains are not its last ones.")

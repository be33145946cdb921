"""The model file: one safetensors file, with a JSON header that says how to build the networks."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TypeVar

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from polymorph.config.architecture import DiscriminatorSpec, GANSpec, PatchSpec, SensoriumSpec
from polymorph.errors import PolymorphError
from polymorph.images.pictures import Crop
from polymorph.images.reading import FIRST_READING, Reading
from polymorph.models.baselines import ConditionalGAN, SeparateGANs
from polymorph.models.generator import Generator
from polymorph.models.polymorphic import PolymorphicGAN
from polymorph.models.sensorium import Sensorium
from polymorph.nets.discriminators.patch import DomainPatchDiscriminators
from polymorph.nets.discriminators.residual import DomainDiscriminators
from polymorph.runtime.files import check_domain_names, replacing
from polymorph.runtime.versioned import read_versioned

FORMAT = 1

Model = Generator | Sensorium
Discriminators = DomainDiscriminators | DomainPatchDiscriminators
M = TypeVar("M", bound=nn.Module)

_GENERATORS: dict[str, Callable[[GANSpec], Generator]] = {
    "polymorphic": PolymorphicGAN,
    "conditional": ConditionalGAN,
    "separate": SeparateGANs,
}


def build_generator(spec: GANSpec) -> Generator:
    return _GENERATORS[spec.kind](spec)


@dataclass(frozen=True)
class _DiscriminatorsHeader:
    domains: tuple[str, ...]
    shared: bool
    residual: DiscriminatorSpec | None = None
    patch: PatchSpec | None = None

    def build(self) -> Discriminators:
        check_domain_names(self.domains)
        if self.patch:
            return DomainPatchDiscriminators(self.patch, self.domains, self.shared)
        if self.residual:
            return DomainDiscriminators(self.residual, self.domains, self.shared)
        raise PolymorphError("Its header describes no discriminator.")


@dataclass(frozen=True)
class Header:
    gan: GANSpec | None = None
    sensorium: SensoriumSpec | None = None
    discriminators: _DiscriminatorsHeader | None = None
    crop: Crop = "centre"
    origin: str | None = None  # The built-in dataset that it was trained on.
    notes: dict[str, float] = field(default_factory=dict)
    reading: Reading = FIRST_READING

    def build(self) -> Model:
        if self.gan:
            return build_generator(self.gan)
        if self.sensorium:
            return Sensorium(self.sensorium)
        raise PolymorphError("Its header describes no model.")


@dataclass
class ModelFile:
    """A model, its discriminators if it has kept them, and figures such as its length in kimg."""

    model: Model
    discriminators: Discriminators | None = None
    origin: str | None = None
    notes: dict[str, float] = field(default_factory=dict)

    def save(self, path: str | Path, half: bool = False) -> None:
        """`half` rounds the weights to 16 bits in the file. They load as 32 bits all the same."""
        parts = nn.ModuleDict({"generator": self.model})
        described = None
        if (nets := self.discriminators) is not None:
            parts["discriminators"] = nets
            described = (
                _DiscriminatorsHeader(nets.domains, nets.shared, residual=nets.spec)
                if isinstance(nets, DomainDiscriminators)
                else _DiscriminatorsHeader(nets.domains, nets.shared, patch=nets.spec)
            )
        spec = self.model.spec
        gan, sensorium = (spec, None) if isinstance(spec, GANSpec) else (None, spec)
        crop, reading = self.model.crop, self.model.reading
        header = Header(gan, sensorium, described, crop, self.origin, self.notes, reading)
        metadata = {"polymorph": json.dumps({"format": FORMAT, **asdict(header)})}
        dtype = torch.float16 if half else None
        tensors = {name: t.to("cpu", dtype).contiguous() for name, t in parts.state_dict().items()}
        with replacing(Path(path)) as partial:
            partial.touch()
            mode = partial.stat().st_mode  # safetensors would leave the file to its owner alone.
            try:
                save_file(tensors, partial, metadata)
            except SafetensorError as error:
                raise OSError(str(error)) from error
            partial.chmod(mode)

    @staticmethod
    def read(path: Path, discriminators: bool = True) -> "ModelFile":
        header = read_header(path)
        with safe_open(path, "pt") as file:

            def part(prefix: str) -> dict[str, Tensor]:
                names = (name for name in file.keys() if name.startswith(prefix))  # noqa: SIM118
                return {name.removeprefix(prefix): file.get_tensor(name) for name in names}

            try:
                loaded = ModelFile(filled(header.build, part("generator.")))
                if discriminators and header.discriminators:
                    build = header.discriminators.build
                    loaded.discriminators = filled(build, part("discriminators."))
            except PolymorphError as error:
                raise PolymorphError(f"{path} is damaged. {error}") from error
        loaded.model.crop, loaded.model.reading = header.crop, header.reading
        loaded.origin, loaded.notes = header.origin, header.notes
        loaded.model.file = path.resolve()
        return loaded


def read_header(path: Path) -> Header:
    try:
        with safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get("polymorph")
    except SafetensorError as error:
        raise PolymorphError(
            f"{path} is not a whole Polymorph model file ({error}). "
            "Convert NVIDIA's or rosinality's files with: polymorph import"
        ) from error
    if text is None:
        raise PolymorphError(f"{path} holds tensors, but is not a Polymorph model file.")
    return read_versioned(Header, text, FORMAT, path)


def filled(build: Callable[[], M], weights: Mapping[str, Tensor]) -> M:
    """A network in eval mode that holds `weights`.

    It is laid out without memory first, so a header cannot ask for more than its file holds.
    """
    try:
        with torch.device("meta"):
            network = build()
    except (RuntimeError, ValueError, TypeError, ArithmeticError, IndexError) as error:
        raise PolymorphError(f"Its architecture cannot be built: {error}.") from error
    wanted = network.state_dict()
    for name in sorted(wanted.keys() | weights.keys()):
        shapes = [tuple(d[name].shape) if name in d else "absent" for d in (weights, wanted)]
        if shapes[0] != shapes[1]:
            raise PolymorphError(f"Its tensor {name} is {shapes[0]}, and should be {shapes[1]}.")
    laid_out = {
        name: torch.empty_strided(like.shape, like.stride(), dtype=like.dtype).copy_(weights[name])
        for name, like in wanted.items()
    }
    network.load_state_dict(laid_out, assign=True)
    return network.eval()

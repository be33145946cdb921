"""NVIDIA's files: stylegan2-ada-pytorch, and StyleGAN2 from the stylegan3 repository."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from polymorph.checkpoints.stylegan2 import StyleGAN2Weights, check_filters, count, low_pass
from polymorph.checkpoints.unpickling import Record
from polymorph.errors import PolymorphError
from polymorph.models.generator import Generator

MARKER = "synthesis.b4.const"
ALIAS_FREE = "synthesis.input.freqs"
MOST_MODULES = 4000

Values = Mapping[str, Any]  # A state dict, or a pickled module's tensors and attributes by name.


def _state(record: Any) -> Any:
    """Persistent classes pickle as a call with one argument, which holds their state."""
    if isinstance(record, Record) and record.named.endswith("_reconstruct_persistent_obj"):
        return record.arguments[0]["state"]
    return getattr(record, "state", None)


def is_module(record: Any) -> bool:
    return isinstance(state := _state(record), dict) and "_modules" in state


def flattened(module: Any) -> dict[str, Any]:
    """A pickled `nn.Module` as a state dict that also holds its plain attributes."""
    values: dict[str, Any] = {}
    queue = [("", module)]
    for prefix, record in queue:
        if len(queue) > MOST_MODULES or len(values) > 50 * MOST_MODULES or len(prefix) > 1000:
            raise PolymorphError("It has too many layers.")
        state = _state(record)
        own = {**state, **state["_parameters"], **state["_buffers"]}
        values |= {prefix + name: value for name, value in own.items() if value is not None}
        queue += ((prefix + k + ".", v) for k, v in state["_modules"].items() if is_module(v))
    return values


def _names(layers: int, levels: int) -> Iterator[tuple[str, str]]:
    """A generator's tensors: our name, and theirs."""
    parts = {"weight": "weight", "bias": "bias"}
    styled = parts | {"style.weight": "affine.weight", "style.bias": "affine.bias"}
    noisy = styled | {"noise_strength": "noise_strength", "stored_noise": "noise_const"}
    modules = [(f"mapping.layers.{i}", f"mapping.fc{i}", parts) for i in range(layers)]
    for i in range(2 * levels - 1):
        block = f"synthesis.b{4 << (i + 1) // 2}"
        modules.append((f"core.convs.{i}", f"{block}.conv{1 - i % 2}", noisy))
    modules += (
        (f"core.to_images.{i}", f"synthesis.b{4 << i}.torgb", styled) for i in range(levels)
    )
    yield from (("core.constant", MARKER), ("mapping.mean_w", "mapping.w_avg"))
    for ours, theirs, tensors in modules:
        yield from ((f"{ours}.{a}", f"{theirs}.{b}") for a, b in tensors.items())


def convert(generator: Values, discriminator: Values | None) -> StyleGAN2Weights:
    _check(generator, "skip")
    if generator.get("c_dim") or "mapping.embed.weight" in generator:
        raise PolymorphError("It is class-conditional. Only an unconditional one can be imported.")
    sizes = [4 << i for i in range(12) if f"synthesis.b{4 << i}.conv1.weight" in generator]
    ours = {}
    for name, theirs in _names(count(generator, "mapping.fc{}.weight"), len(sizes)):
        if theirs in generator or not theirs.endswith(("noise_strength", "noise_const", "w_avg")):
            ours[name] = generator[theirs]
        elif name.endswith("noise_strength"):  # The layer adds no noise.
            size = 4 << (int(name.split(".")[2]) + 1) // 2
            ours[name] = torch.zeros(())
            ours[name.replace("noise_strength", "stored_noise")] = torch.zeros(size, size)
    for name in (f"core.to_images.{i}.weight" for i in range(len(sizes))):
        ours[name] = ours[name].flatten(1)
    weights = StyleGAN2Weights(ours, seeds="nvidia", rate=generator.get("mapping.fc0.bias_gain"))
    weights.generator_clamp = _clamp(generator, "synthesis.b4.conv1")

    def read(theirs: Values) -> dict[str, Tensor]:
        _check(theirs, "resnet")
        weights.discriminator_clamp = _clamp(theirs, "b4.conv")
        if "b4.mbstd.training" in theirs:  # With no size, a group is the whole batch.
            weights.group = int(theirs.get("b4.mbstd.group_size", 1024))
        return _discriminator(theirs, sizes)

    if discriminator is not None:
        weights.add_discriminator(lambda: read(discriminator))
    return weights


def _check(values: Values, architecture: str) -> None:
    check_filters(values, "resample_filter")
    for name, value in values.items():
        if name.endswith(".activation") and value not in ("linear", "lrelu"):
            raise PolymorphError("It uses another activation than leaky ReLU.")
        if (name.endswith(".architecture") and value != architecture) or (
            architecture == "skip" and name.endswith(".skip.weight")
        ):
            raise PolymorphError(f"Its blocks do not have StyleGAN2's {architecture} architecture.")


def _clamp(values: Values, layer: str) -> float | None:
    clamp = values.get(f"{layer}.conv_clamp")
    return None if clamp is None else abs(float(clamp))


def _discriminator(theirs: Values, sizes: list[int]) -> dict[str, Tensor]:
    layers = {"from_image": f"b{sizes[-1]}.fromrgb"}
    layers |= {"conv": "b4.conv", "dense": "b4.fc", "logit": "b4.out"}
    for i, size in enumerate(sizes[:0:-1]):
        parts = {"first": "conv0", "second": "conv1", "skip": "skip"}
        layers |= {f"blocks.{i}.{ours}": f"b{size}.{name}" for ours, name in parts.items()}
    return {
        f"{ours}.{part}": theirs[f"{name}.{part}"]
        for ours, name in layers.items()
        for part in ("weight", "bias")[: 1 if name.endswith("skip") else 2]
    }


def state_dict(gan: Generator) -> dict[str, Tensor]:
    """A plain StyleGAN2 under NVIDIA's names."""
    ours, core, theirs = gan.state_dict(), gan.spec.core, {}
    for name, other in _names(len(core.mapping_widths) + 1, len(core.widths)):
        theirs[other] = ours[name][..., None, None] if "torgb.weight" in other else ours[name]
        if other.endswith("noise_const"):
            layer = other.removesuffix(".noise_const")
            for module in (layer, layer.rpartition(".")[0]):
                theirs[f"{module}.resample_filter"] = low_pass()
    return theirs

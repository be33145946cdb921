"""The `.pt` files of rosinality/stylegan2-pytorch."""

from collections.abc import Iterator, Mapping

from torch import Tensor

from polymorph.checkpoints.stylegan2 import StyleGAN2Weights, check_filters, count, low_pass
from polymorph.models.generator import Generator
from polymorph.runtime.randomness import normal, stream

MARKER = "input.input"

State = Mapping[str, Tensor]


def _names(layers: int, levels: int) -> Iterator[tuple[str, str, int, int]]:
    """A generator's tensors: our name, theirs, and how many more axes theirs has first and last."""
    yield "core.constant", MARKER, 1, 0
    for i in range(layers):
        for part in ("weight", "bias"):
            yield f"mapping.layers.{i}.{part}", f"style.{i + 1}.{part}", 0, 0

    def modulated(ours: str, theirs: str, last: int) -> Iterator[tuple[str, str, int, int]]:
        yield f"{ours}.weight", f"{theirs}.conv.weight", 1, last
        for part in ("weight", "bias"):
            yield f"{ours}.style.{part}", f"{theirs}.conv.modulation.{part}", 0, 0

    for i in range(2 * levels - 1):
        ours, theirs = f"core.convs.{i}", f"convs.{i - 1}" if i else "conv1"
        yield from modulated(ours, theirs, 0)
        yield f"{ours}.bias", f"{theirs}.activate.bias", 0, 0
        yield f"{ours}.noise_strength", f"{theirs}.noise.weight", 1, 0
        yield f"{ours}.stored_noise", f"noises.noise_{i}", 2, 0
    for i in range(levels):
        ours, theirs = f"core.to_images.{i}", f"to_rgbs.{i - 1}" if i else "to_rgb1"
        yield from modulated(ours, theirs, 2)
        yield f"{ours}.bias", f"{theirs}.bias", 1, 2


def convert(generator: State, discriminator: State | None) -> StyleGAN2Weights:
    check_filters(generator, ".kernel")
    layers = count(generator, "style.{}.weight", first=1)
    levels = 1 + min(9, count(generator, "to_rgbs.{}.bias"))
    weights, theirs = StyleGAN2Weights(), dict(generator)
    for i in range(2 * levels - 1):  # Early files store no noise.
        size = 4 << (i + 1) // 2
        theirs.setdefault(f"noises.noise_{i}", normal(stream("noise", i), 1, 1, size, size))
    for ours, name, first, last in _names(layers, levels):
        shape = theirs[name].shape
        weights.generator[ours] = theirs[name].reshape(shape[first : len(shape) - last])
    if discriminator is not None:
        weights.add_discriminator(lambda: _discriminator(discriminator))
    return weights


def _discriminator(theirs: State) -> dict[str, Tensor]:
    check_filters(theirs, ".kernel")
    names = {
        "from_image.weight": "convs.0.0.weight",
        "from_image.bias": "convs.0.1.bias",
        "conv.weight": "final_conv.0.weight",
        "conv.bias": "final_conv.1.bias",
    }
    for part in ("weight", "bias"):
        names |= {
            f"dense.{part}": f"final_linear.0.{part}",
            f"logit.{part}": f"final_linear.1.{part}",
        }
    for i in range(count(theirs, "convs.{}.conv1.0.weight", first=1)):
        names |= {
            f"blocks.{i}.first.weight": f"convs.{i + 1}.conv1.0.weight",
            f"blocks.{i}.first.bias": f"convs.{i + 1}.conv1.1.bias",
            f"blocks.{i}.second.weight": f"convs.{i + 1}.conv2.1.weight",
            f"blocks.{i}.second.bias": f"convs.{i + 1}.conv2.2.bias",
            f"blocks.{i}.skip.weight": f"convs.{i + 1}.skip.1.weight",
        }
    return {ours: theirs[name] for ours, name in names.items()}


def state_dict(gan: Generator) -> dict[str, Tensor]:
    """A plain StyleGAN2 under rosinality's names."""
    ours, levels, theirs = gan.state_dict(), len(gan.spec.core.widths), {}
    for name, other, first, last in _names(len(gan.spec.core.mapping_widths) + 1, levels):
        theirs[other] = ours[name].reshape([1] * first + [*ours[name].shape] + [1] * last)
    for i in range(levels - 1):
        for kernel in (f"convs.{2 * i}.conv.blur.kernel", f"to_rgbs.{i}.upsample.kernel"):
            theirs[kernel] = 4 * low_pass()
    return theirs

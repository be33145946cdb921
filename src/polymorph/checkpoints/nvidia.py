"""NVIDIA's `.pkl` files: stylegan2-ada-pytorch, and StyleGAN2 from the stylegan3 repository."""

from typing import Any

import torch
from torch import Tensor

from polymorph.checkpoints.stylegan2 import StyleGAN2Weights
from polymorph.checkpoints.unpickling import Record
from polymorph.errors import PolymorphError
from polymorph.nets.stylegan2.mapping import RATE


class _Module:
    """A pickled `nn.Module`: its attributes, weights and children, all by name."""

    def __init__(self, record: Record) -> None:
        # Persistent classes pickle as a call with one argument, which holds their state.
        state = record.state if record.state is not None else record.arguments[0]["state"]
        self.children = state["_modules"]
        self.values = {**state, **state["_parameters"], **state["_buffers"]}

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    def child(self, name: str) -> "_Module":
        return _Module(self.children[name])

    def layer(self, prefix: str) -> dict[str, Tensor]:
        if self.values.get("activation", "linear") not in ("linear", "lrelu"):
            raise PolymorphError(f"It uses the activation {self['activation']!r}, not leaky ReLU.")
        names = (name for name in ("weight", "bias") if self.values.get(name) is not None)
        return {f"{prefix}.{name}": self[name] for name in names}

    def block(self, size: int, architecture: str) -> "_Module":
        block = self.child(f"b{size}")
        if block["architecture"] != architecture:
            raise PolymorphError(
                f"One of its networks has the {block['architecture']!r} architecture. StyleGAN2's "
                "skip generator and residual discriminator are supported."
            )
        if (taps := block.values.get("resample_filter")) is not None:
            check_filter(taps)
        return block


def check_filter(kernel: Tensor) -> None:
    taps = torch.tensor([1.0, 3.0, 3.0, 1.0]) / 8
    if kernel.shape != (4, 4) or not torch.allclose(
        kernel.float() / kernel.sum(), taps.outer(taps)
    ):
        raise PolymorphError("It resamples with another filter than StyleGAN2's [1, 3, 3, 1].")


def convert(content: dict[str, Any]) -> StyleGAN2Weights:
    generator = _Module(content["G_ema"] if content.get("G_ema") is not None else content["G"])
    if "input" in generator.child("synthesis").children:
        raise PolymorphError(
            "It holds an alias-free generator (StyleGAN3). Only StyleGAN2 can be imported."
        )
    if generator["c_dim"]:
        raise PolymorphError(
            f"It is class-conditional, with {generator['c_dim']} labels. "
            "Only an unconditional StyleGAN2 can be imported."
        )
    weights = StyleGAN2Weights()
    sizes = [4 << i for i in range(min(12, int(generator["img_resolution"]).bit_length() - 2))]
    _mapping(generator.child("mapping"), weights)
    _synthesis(generator.child("synthesis"), sizes, weights)
    if content.get("D") is not None:
        _discriminator(_Module(content["D"]), sizes, weights)
    return weights


def _clamp(layer: _Module) -> float | None:
    return None if layer["conv_clamp"] is None else abs(float(layer["conv_clamp"]))


def _mapping(mapping: _Module, weights: StyleGAN2Weights) -> None:
    for i in range(min(65, mapping["num_layers"])):
        dense = mapping.child(f"fc{i}")
        rate = float(dense["bias_gain"]) / RATE  # A file may have trained at another rate.
        weights.generator |= {k: v * rate for k, v in dense.layer(f"mapping.layers.{i}").items()}
    if "w_avg" in mapping.values:
        weights.generator["mapping.mean_w"] = mapping["w_avg"]


def _synthesis(synthesis: _Module, sizes: list[int], weights: StyleGAN2Weights) -> None:
    ours = weights.generator
    for level, size in enumerate(sizes):
        block = synthesis.block(size, "skip")
        if level == 0:
            ours["core.constant"] = block["const"]
            weights.generator_clamp = _clamp(block.child("conv1"))
        for i in range(max(0, 2 * level - 1), 2 * level + 1):
            conv, name = block.child("conv0" if i % 2 else "conv1"), f"core.convs.{i}"
            ours |= conv.layer(name) | conv.child("affine").layer(f"{name}.style")
            noisy = conv["use_noise"]
            ours[f"{name}.noise_strength"] = conv["noise_strength"] if noisy else torch.zeros(())
            ours[f"{name}.stored_noise"] = conv["noise_const"] if noisy else torch.zeros(size, size)
        to_image, name = block.child("torgb"), f"core.to_images.{level}"
        ours |= to_image.layer(name) | to_image.child("affine").layer(f"{name}.style")
        ours[f"{name}.weight"] = to_image["weight"].flatten(1)


def _discriminator(discriminator: _Module, sizes: list[int], weights: StyleGAN2Weights) -> None:
    ours = weights.discriminator
    ours |= discriminator.block(sizes[-1], "resnet").child("fromrgb").layer("from_image")
    for i, size in enumerate(sizes[:0:-1]):
        block = discriminator.block(size, "resnet")
        for theirs, name in (("conv0", "first"), ("conv1", "second"), ("skip", "skip")):
            ours |= block.child(theirs).layer(f"blocks.{i}.{name}")
    last = discriminator.block(4, "resnet")
    for theirs, name in (("conv", "conv"), ("fc", "dense"), ("out", "logit")):
        ours |= last.child(theirs).layer(name)
    weights.discriminator_clamp = _clamp(last.child("conv"))
    if "mbstd" in last.children:
        weights.group = int(last.child("mbstd")["group_size"] or 1024)  # None is the whole batch.

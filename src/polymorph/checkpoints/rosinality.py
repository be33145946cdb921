"""The `.pt` files of rosinality/stylegan2-pytorch."""

from typing import Any

from torch import Tensor

from polymorph.checkpoints.nvidia import check_filter
from polymorph.checkpoints.stylegan2 import StyleGAN2Weights
from polymorph.errors import PolymorphError
from polymorph.runtime.randomness import normal, stream


def convert(content: dict[str, Any]) -> StyleGAN2Weights:
    """From a checkpoint, or from a generator's bare state dict."""
    weights = StyleGAN2Weights(
        _generator(_unwrapped(content.get("g_ema") or content.get("g") or content))
    )
    if content.get("latent_avg") is not None:
        weights.generator["mapping.mean_w"] = content["latent_avg"].reshape(-1)
    if content.get("d"):
        weights.discriminator = _discriminator(_unwrapped(content["d"]))
    return weights


def _unwrapped(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Without the prefix that DDP adds."""
    for name, tensor in state.items():
        if name.endswith(".kernel"):
            check_filter(tensor)
    return {name.removeprefix("module."): tensor for name, tensor in state.items()}


def _generator(theirs: dict[str, Tensor]) -> dict[str, Tensor]:
    if "input.input" not in theirs:
        raise PolymorphError("Its generator is not StyleGAN2's, and may be an alias-free one.")
    ours = {"core.constant": theirs["input.input"][0]}

    def modulated(source: str, target: str) -> None:
        ours[f"{target}.weight"] = theirs[f"{source}.conv.weight"][0]
        for part in ("weight", "bias"):
            ours[f"{target}.style.{part}"] = theirs[f"{source}.conv.modulation.{part}"]

    for i in range(_count(theirs, "style.{}.weight", first=1)):
        for part in ("weight", "bias"):
            ours[f"mapping.layers.{i}.{part}"] = theirs[f"style.{i + 1}.{part}"]
    for i in range(1 + min(17, _count(theirs, "convs.{}.conv.weight"))):
        source, target, size = (
            f"convs.{i - 1}" if i else "conv1",
            f"core.convs.{i}",
            4 << (i + 1) // 2,
        )
        modulated(source, target)
        ours[f"{target}.bias"] = theirs[f"{source}.activate.bias"]
        ours[f"{target}.noise_strength"] = theirs[f"{source}.noise.weight"].reshape(())
        noise = theirs.get(f"noises.noise_{i}")  # Early files store none.
        stored = normal(stream("noise", i), size, size) if noise is None else noise[0, 0]
        ours[f"{target}.stored_noise"] = stored
    for i in range(1 + _count(theirs, "to_rgbs.{}.bias")):
        source, target = f"to_rgbs.{i - 1}" if i else "to_rgb1", f"core.to_images.{i}"
        modulated(source, target)
        ours[f"{target}.weight"] = ours[f"{target}.weight"].flatten(1)
        ours[f"{target}.bias"] = theirs[f"{source}.bias"].flatten()
    return ours


def _discriminator(theirs: dict[str, Tensor]) -> dict[str, Tensor]:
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
    for i in range(_count(theirs, "convs.{}.conv1.0.weight", first=1)):
        names |= {
            f"blocks.{i}.first.weight": f"convs.{i + 1}.conv1.0.weight",
            f"blocks.{i}.first.bias": f"convs.{i + 1}.conv1.1.bias",
            f"blocks.{i}.second.weight": f"convs.{i + 1}.conv2.1.weight",
            f"blocks.{i}.second.bias": f"convs.{i + 1}.conv2.2.bias",
            f"blocks.{i}.skip.weight": f"convs.{i + 1}.skip.1.weight",
        }
    return {ours: theirs[name] for ours, name in names.items()}


def _count(state: dict[str, Tensor], pattern: str, first: int = 0) -> int:
    count = 0
    while pattern.format(first + count) in state:
        count += 1
    return count

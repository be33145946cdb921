"""Small heads on a frozen ResNet-18, after Projected GAN (Sauer et al. 2021)."""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor, nn

from polymorph.config.architecture import check_resolution
from polymorph.nets.backbones.hub import imagenet_input, timm_model
from polymorph.nets.backbones.resnet import RESNET18
from polymorph.nets.discriminators.base import Discriminator
from polymorph.nets.discriminators.patch import spectral_conv

# ResNet-18's first three stages: their channels, and their standard deviation on photographs.
STAGES = ((64, 2.5), (128, 2.03), (256, 2.27))


@dataclass(frozen=True)
class PretrainedSpec:
    channels: int
    resolution: int
    width: int = 48

    def __post_init__(self) -> None:
        check_resolution(self.resolution)


@cache
def backbone(device: torch.device) -> nn.Module:
    """One for all domains. Being no submodule, it stays out of files, train mode and DDP."""
    instead = "--model.discriminator residual needs no download."
    with torch.random.fork_rng(devices=[]), torch.device("cpu"), torch.inference_mode(False):
        stages = {"features_only": True, "out_indices": (1, 2, 3)}
        net = timm_model(RESNET18, instead, device.type != "meta", **stages)
        return net.requires_grad_(False).eval().to(device).to(memory_format=torch.channels_last)


def _head(channels: int, width: int, halvings: int) -> nn.Sequential:
    """No batch norm: with it, the heads saturate."""
    layers: list[nn.Module] = []
    for size, stride in [(4, 2)] * halvings + [(3, 1)]:
        layers += [
            spectral_conv(channels, width, size, stride=stride, padding=1),
            nn.LeakyReLU(0.2),
        ]
        channels = width
    return nn.Sequential(*layers, spectral_conv(width, 1, 1))


class PretrainedDiscriminator(Discriminator):
    """Judges patches in three stages' features, and in the pixels, which those stages overlook."""

    spec_class = PretrainedSpec
    hinge, lr = True, 1e-3

    @classmethod
    def spec_for(cls, widths: tuple[int, ...], channels: int, group: int) -> PretrainedSpec:
        return PretrainedSpec(channels, 2 << len(widths))

    def __init__(self, spec: PretrainedSpec, classes: int = 0) -> None:
        super().__init__(spec)
        self.size = max(96, min(spec.resolution, 256))  # At which the backbone sees images.
        inputs = [*(channels for channels, _ in STAGES), spec.channels]
        halvings = (2, 1, 0, 3 if spec.resolution > 32 else 2)
        self.heads = nn.ModuleList(map(_head, inputs, [spec.width] * 4, halvings))
        if torch.get_default_device().type != "meta":
            backbone(torch.device("cpu"))  # So that a missing download shows before training.

    def logits(self, images: Tensor) -> Tensor:
        """`(B, patches)`, of all heads."""
        dtype = self.activation_dtype
        with (
            torch.autocast(images.device.type, dtype, cache_enabled=False)
            if dtype
            else nullcontext()
        ):
            stages = backbone(images.device)(imagenet_input(images, self.size))
            inputs = [*(x / std for x, (_, std) in zip(stages, STAGES, strict=True)), 2 * images]
            patches = [head(x).flatten(1) for head, x in zip(self.heads, inputs, strict=True)]
        return torch.cat(patches, dim=1).to(images.dtype)

    def forward(self, images: Tensor) -> Tensor:
        return self.logits(images).mean(dim=1, keepdim=True)

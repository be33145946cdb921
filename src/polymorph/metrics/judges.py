"""Small networks that learn from real images, and then label generated ones."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from polymorph.nets.backbones.hub import imagenet_input, timm_model
from polymorph.nets.backbones.resnet import RESNET18
from polymorph.runtime.progress import track
from polymorph.runtime.randomness import normal, uniform


def train_network(
    network: nn.Module, loss_at: Callable[[int], Tensor], steps: int, lr: float, name: str
) -> None:
    """Train with one cycle of AdamW, and leave the network in eval mode."""
    optimizer = torch.optim.AdamW(network.train().parameters(), lr, fused=True)
    with torch.enable_grad():
        for step in track(range(steps), f"Training the {name}", steps):
            warmth = min((step + 1) / (0.1 * steps + 1), 1 - step / steps)
            optimizer.param_groups[0]["lr"] = lr * warmth
            loss_at(step).backward()
            optimizer.step()
            optimizer.zero_grad()
    if steps < 100:  # Batch norm's running statistics still remember where they started.
        norms = [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]
        for norm in norms:
            norm.reset_running_stats()
            norm.momentum = None
        with torch.no_grad():
            for step in range(min(steps, 8) if norms else 0):
                loss_at(step)
    network.eval()


def blemished(images: Tensor, rng: torch.Generator) -> Tensor:
    """Blur, blotches and grain, each of a random strength.

    A judge that has only seen clean images tells domains apart by their finest detail, and is
    thrown by a generator's flaws where a person would not be.
    """
    blur, blotch, grain = uniform(rng, 3, len(images), 1, 1, 1).square().to(images)
    smooth = F.avg_pool2d(images, 3, stride=1, padding=1, count_include_pad=False)
    blotches = F.interpolate(
        normal(rng, *images.shape[:2], 8, 8), images.shape[2:], mode="bilinear"
    )
    noise = blotch * blotches.to(images) + grain * normal(rng, *images.shape).to(images)
    flawed: Tensor = images.lerp(smooth, blur) + 0.15 * noise
    return flawed


class DomainClassifier(nn.Module):
    """A ResNet-18 that tells the domains apart (section 4.1)."""

    def __init__(self, domains: int, size: int, pretrained: bool) -> None:
        super().__init__()
        self.size = size
        self.net = timm_model(RESNET18, pretrained=pretrained, num_classes=domains)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.net(imagenet_input(images.clamp(-1, 1), self.size))
        return logits


def _block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU())


class Segmenter(nn.Module):
    """A small U-Net: images to class logits `(B, classes, H, W)`."""

    def __init__(self, channels: int, classes: int, width: int = 16) -> None:
        super().__init__()
        self.fine = _block(channels, width)
        self.coarse = nn.Sequential(
            _block(width, width, 2), _block(width, 2 * width, 2), _block(2 * width, width)
        )
        self.head = nn.Sequential(_block(2 * width, width), nn.Conv2d(width, classes, 1))

    def forward(self, images: Tensor) -> Tensor:
        fine = self.fine(images.clamp(-1, 1).contiguous(memory_format=torch.channels_last))
        coarse = F.interpolate(self.coarse(fine), fine.shape[2:], mode="bilinear")
        logits: Tensor = self.head(torch.cat([fine, coarse], dim=1))
        return logits


class PoseRegressor(nn.Module):
    """32 px images to a rotation as (cos, sin)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(_block(channels, 16, 2), _block(16, 32, 2), _block(32, 64, 2), _block(64, 64)),
            *(nn.Flatten(), nn.Linear(64 * 16, 2)),
        )

    def forward(self, images: Tensor) -> Tensor:
        direction: Tensor = self.layers(images.clamp(-1, 1))
        return direction

    def degrees(self, images: Tensor) -> Tensor:
        cos, sin = self(images).unbind(dim=1)
        return torch.atan2(sin, cos).rad2deg()


def angle_error(a: Tensor, b: Tensor) -> float:
    """The mean difference of two sets of angles in degrees, the short way round."""
    return ((a - b + 180).remainder(360) - 180).abs().mean().item()

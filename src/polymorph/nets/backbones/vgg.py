"""VGG, for the perceptual loss and LPIPS."""

from pathlib import Path

import torch
from torch import Tensor, nn

from polymorph.nets.backbones.features import thumbnails
from polymorph.nets.backbones.hub import imagenet_input, timm_model


class VGGFeatures(nn.Module):
    """One feature map from each of VGG's first `stages`: after its first ReLU, or its last."""

    def __init__(self, name: str, stages: int = 5, last: bool = False) -> None:
        super().__init__()
        instead = "--model.vgg vgg16 is the smaller one." if name == "vgg19" else ""
        layers = list(timm_model(f"{name}.tv_in1k", instead).get_submodule("features").children())
        ends = [i for i, layer in enumerate(layers) if isinstance(layer, nn.MaxPool2d)]
        cuts = (ends if last else [2, *(end + 3 for end in ends)])[:stages]
        self.stages = nn.ModuleList(
            nn.Sequential(*layers[start:stop])
            for start, stop in zip([0, *cuts], cuts, strict=False)
        )
        self.requires_grad_(False).eval().to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> list[Tensor]:
        features = [imagenet_input(images)]
        for stage in self.stages:
            features.append(stage(features[-1]))
        return features[1:]


class LPIPS(nn.Module):
    """The perceptual distance of Zhang et al. 2018: VGG16, with torchmetrics' weights."""

    def __init__(self) -> None:
        super().__init__()
        import torchmetrics

        self.vgg = VGGFeatures("vgg16", last=True)
        file = Path(torchmetrics.__file__).parent / "functional/image/lpips_models/vgg.pth"
        learned = torch.load(file, "cpu", weights_only=True)
        weights = (learned[f"lin{i}.model.1.weight"] for i in range(5))
        self.weights = nn.ParameterList(nn.Parameter(w, requires_grad=False) for w in weights)

    def features(self, images: Tensor) -> list[Tensor]:
        """Compute these once for an image that is compared many times. Above 256 px, shrinks."""
        small = thumbnails(images, 256) if images.shape[-1] > 256 else images
        features = (x.float() for x in self.vgg(small))
        return [x * torch.rsqrt(x.square().sum(dim=1, keepdim=True) + 1e-8) for x in features]

    def forward(self, images: Tensor, others: Tensor | list[Tensor]) -> Tensor:
        """The distances `(B,)` to other images, or to their `features`."""
        theirs = self.features(others) if isinstance(others, Tensor) else others
        layers = zip(self.weights, self.features(images), theirs, strict=True)
        distances = [(w * (a - b).square()).sum(dim=1).mean(dim=(1, 2)) for w, a, b in layers]
        return torch.stack(distances).sum(dim=0)

"""ResNet-18."""

from torch import Tensor

from polymorph.nets.backbones.features import FeatureNetwork
from polymorph.nets.backbones.hub import imagenet_input, timm_model

RESNET18 = "resnet18.a1_in1k"


class ResNet18(FeatureNetwork):
    distance_name = "FD-resnet18"

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.net = timm_model(RESNET18, "--features pixels needs no download.", num_classes=0)

    def features(self, images: Tensor) -> Tensor:
        features: Tensor = self.net(imagenet_input(images, self.size))
        return features

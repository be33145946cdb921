"""DINOv2."""

from torch import Tensor

from polymorph.nets.backbones.features import FeatureNetwork
from polymorph.nets.backbones.hub import fetching, imagenet_input, import_transformers

DINOV2 = "facebook/dinov2-small"


class DINOv2(FeatureNetwork):
    distance_name = "FD-dinov2-small"  # The published FD_DINOv2 uses the large model.

    def __init__(self, size: int) -> None:
        super().__init__(max(1, round(size / 14)) * 14)  # Whole patches.
        transformers = import_transformers("dinov2 features")
        with fetching(DINOV2):
            self.net = transformers.AutoModel.from_pretrained(DINOV2, use_safetensors=True)

    def features(self, images: Tensor) -> Tensor:
        features: Tensor = self.net(imagenet_input(images, self.size)).pooler_output
        return features

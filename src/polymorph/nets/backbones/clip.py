"""CLIP's image encoder. It never saw ImageNet's labels, and no loss of ours uses it."""

from torch import Tensor
from torch.nn import functional as F

from polymorph.nets.backbones.features import FeatureNetwork
from polymorph.nets.backbones.hub import timm_model

CLIP = "vit_base_patch32_clip_quickgelu_224.openai"
_FILE = "open_clip_model.safetensors"


class CLIPFeatures(FeatureNetwork):
    distance_name = "FD-clip-b32"

    def __init__(self, size: int) -> None:
        super().__init__(224)  # At fewer patches than its 7×7, it sees next to nothing.
        self.net = timm_model(CLIP, pretrained_cfg_overlay={"hf_hub_filename": _FILE})
        self.statistics = [self.net.pretrained_cfg[name] for name in ("mean", "std")]  # type: ignore[index]

    def features(self, images: Tensor) -> Tensor:
        mean, std = images.new_tensor(self.statistics)[..., None, None]
        resized = F.interpolate(images, self.size, mode="bicubic", antialias=True).clamp(-1, 1)
        features: Tensor = self.net((resized / 2 + 0.5 - mean) / std)
        return features

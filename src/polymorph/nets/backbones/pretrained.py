"""Other people's backbones. Each takes images in [-1, 1], grey or colour, and is frozen."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from polymorph.config.settings import Features
from polymorph.errors import PolymorphError, missing_extra
from polymorph.images.sheets import from_bytes, to_bytes
from polymorph.runtime.files import sha256

RESNET18 = "resnet18.a1_in1k"
DINOV2 = "facebook/dinov2-small"


@contextmanager
def fetching(name: str, instead: str = "") -> Iterator[None]:
    """Turn a failure to load a model from Hugging Face into a message."""
    try:
        yield
    except PolymorphError:
        raise
    except Exception as error:  # The hub's client raises its HTTP library's own errors, too.
        reason = (str(error).strip() or type(error).__name__).splitlines()[0][:160]
        raise PolymorphError(
            f"The pretrained model {name} could not be loaded ({reason}). Check the name and "
            f"the connection, or copy it into the Hugging Face cache (HF_HOME). {instead}".strip()
        ) from error


def import_transformers(purpose: str) -> Any:
    try:
        import transformers
    except ImportError as error:
        raise missing_extra(purpose, "conditioning") from error
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    return transformers


def timm_model(name: str, instead: str = "", pretrained: bool = True, **options: Any) -> nn.Module:
    import timm

    with fetching(f"timm/{name}", instead):
        return timm.create_model(name, pretrained=pretrained, **options)


def imagenet_input(images: Tensor, size: int | None = None) -> Tensor:
    """Resized, in three channels, and normalised as ImageNet models expect."""
    if size and images.shape[2:] != (size, size):
        images = F.interpolate(images, size, mode="bilinear", antialias=size < images.shape[2])
    statistics = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    mean, std = statistics.to(images.device, non_blocking=images.is_cuda)[..., None, None]
    normalised: Tensor = (images / 2 + 0.5 - mean) / std
    return normalised.contiguous(memory_format=torch.channels_last)


def thumbnails(images: Tensor, size: int = 32) -> Tensor:
    return F.adaptive_avg_pool2d(images, size)


class FeatureNetwork(nn.Module):
    """Images to the features `(B, D)` that distances are measured in.

    Images are first rounded to 8 bits, as they would be in a file.
    """

    def __init__(self, name: Features, size: int) -> None:
        super().__init__()
        self.name = name
        self.size = {"inception": 299, "pixels": 8}.get(name, size)
        self.net: nn.Module = nn.Identity()
        if name == "inception":
            self.net = _inception()
        elif name == "resnet18":
            self.net = timm_model(RESNET18, "--features pixels needs no download.", num_classes=0)
        elif name == "dinov2":
            self.size = max(1, round(size / 14)) * 14  # Whole patches.
            transformers = import_transformers("dinov2 features")
            with fetching(DINOV2):
                self.net = transformers.AutoModel.from_pretrained(DINOV2, use_safetensors=True)
        self.requires_grad_(False).eval()
        digest = hashlib.sha256()
        for tensor in self.state_dict().values():
            digest.update(tensor.numpy().tobytes())
        self.to(memory_format=torch.channels_last)
        self.weights_hash = digest.hexdigest()[:16]

    def forward(self, images: Tensor) -> Tensor:
        pixels = to_bytes(images)
        if self.name == "pixels":
            return thumbnails(from_bytes(pixels), self.size).flatten(1)
        if self.name == "inception":
            output = self.net(pixels.expand(-1, 3, -1, -1))
        else:
            output = self.net(imagenet_input(from_bytes(pixels), self.size))
        features: Tensor = output.pooler_output if self.name == "dinov2" else output
        return features


def _inception() -> nn.Module:
    from torchmetrics.image.fid import NoTrainInceptionV3

    # Without antialiasing, torchmetrics resizes as torch-fidelity and TensorFlow do.
    return NoTrainInceptionV3("inception-v3-compat", ["2048"], str(inception_weights()), False)


def inception_weights() -> Path:
    """The standard FID weights, checked before torch-fidelity unpickles them."""
    from torch_fidelity.feature_extractor_inceptionv3 import URL_INCEPTION_V3 as url

    name = url.rpartition("/")[2]
    published_hash = Path(name).stem.rpartition("-")[2]
    usual = Path(torch.hub.get_dir()) / "checkpoints" / name
    path = Path(os.environ.get("POLYMORPH_INCEPTION") or usual)
    if not path.is_file():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(url, str(path), hash_prefix=published_hash)
        except (OSError, RuntimeError) as error:
            raise PolymorphError(
                "FID needs the standard Inception weights, which could not be downloaded "
                f"({error}). Fetch {url} elsewhere and copy it to {path}. Or measure in other "
                "features: --features dinov2 or resnet18 for test, --evaluation.features for fit."
            ) from error
    if not sha256(path).startswith(published_hash):
        raise PolymorphError(f"{path} is not the published Inception file. Remove or replace it.")
    torch.load(path, "cpu", weights_only=True)  # The published hash is short enough to forge.
    return path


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

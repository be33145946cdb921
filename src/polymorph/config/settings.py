"""Every setting of `fit`. The presets in `configs/` are values for these."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal

from polymorph.errors import PolymorphError
from polymorph.runtime import limits

Features = Literal["inception", "dinov2", "resnet18", "pixels"]

SENSORIUM_LR = 1e-4


def _require(settings: Any, prefix: str, positive: str = "", not_negative: str = "") -> None:
    for names, least in ((positive, "above 0"), (not_negative, "0 or more")):
        for name in names.split():
            value = getattr(settings, name)
            if value is not None and not (0 <= value < 1e12 and (value > 0 or least != "above 0")):
                raise PolymorphError(f"{prefix}{name} must be {least}, not {value}.")


@dataclass
class DataSettings:
    """The pictures.

    Args:
        root: A prepared dataset, a folder or archive of pictures or of domains, or builtin:NAME.
        domains: The domains to use, parent first. By default all, the largest first.
        batch_size: Images per domain in one step, over all devices.
        size: The size at which plain folders are prepared. A prepared dataset keeps its own.
        crop: How plain folders are made square; none keeps the aspect and trains on random crops.
        conditioning: What Sensorium keeps, extracted when a plain folder is prepared.
        limit: Use only so many training images of a domain, such as {cat: 100}.
        workers: Threads per process that read ahead.
    """

    root: str | None = None
    domains: list[str] | None = None
    batch_size: int = 32
    size: int = 256
    crop: Literal["centre", "pad", "face", "none"] = "centre"
    conditioning: list[str] = field(default_factory=list)
    limit: dict[str, int] = field(default_factory=dict)
    workers: int = 2

    def __post_init__(self) -> None:
        _require(self, "data.", "batch_size", "workers")
        limits.check("data.batch_size", self.batch_size, limits.BATCH_SIZE)
        if any(count < 2 for count in self.limit.values()):
            raise PolymorphError("data.limit must leave a domain at least 2 images.")


@dataclass
class ModelSettings:
    """The networks and their training.

    Args:
        kind: What to train. conditional and separate are the paper's baselines.
        from_parent: Start from the parent. Otherwise all domains train from scratch, in one stage.
        z_dim: Length of z. A parent's own core and discriminator win over this and the next five.
        w_dim: Length of w.
        mapping_layers: Depth of the mapping network.
        channel_base: A level has channel_base / its size channels.
        channel_max: The most channels of any level.
        deviation_group: Images that share one minibatch deviation.
        morph: Use MorphNet.
        morph_scale: The morph map is the image's size over this.
        morph_width: Channels of MorphNet.
        eta: η: offsets stay within 1/η, where the image spans 2.
        head_ratio: A head's width, as a share of its level's.
        head_width: One width for all heads, instead of head_ratio.
        residual_heads: Start each head as the parent's toRGB.
        shared_heads: k: how many of the coarsest heads the children share.
        frozen_core_layers: Core convolutions kept as the parent has them, with the constant.
        frozen_discriminator_layers: Discriminator layers kept as the parent's, from fromRGB on.
        lr: Adam's rate. Sensorium's default is 0.0001.
        core_lr_ratio: The rate of the parent's core, as a share of lr.
        r1_weight: γ of the R1 penalty.
        r1_every: Steps between R1 penalties.
        path_weight: Weight of the path-length penalty.
        path_every: Steps between path-length penalties.
        mixing: Probability of style mixing.
        average_kimg: Half-life of the averaged generator.
        weight_by_size: Weigh each domain's generator loss by its number of images.
        colour_weight: Weight of the term that makes a child's mean colour follow its twin's.
        augment: Adaptive discriminator augmentation, with a strength for each domain.
        augment_target: The mean sign of real logits above which the strength rises.
        augment_max: The highest strength.
        mirror: Flip half of the real images.
        images_per_pass: Images per domain and device in one pass. By default, as many as fit.
        memory_gb: The memory that the default pass must fit in. By default a GPU's; 8 on CPU.
        compile: Use torch.compile, except for the regularisers.
        encoder_width: Encoders: channels at the finest level, doubling up to eight times this.
        lpips_weight: Encoders: weight of the LPIPS loss.
        latent_weight: Encoders: weight of the latent loss.
        sensorium_width: Sensorium: channels at the finest level.
        sensorium_max_width: Sensorium: the most channels of any level.
        fusion_width: Sensorium: channels of content-style fusion.
        style_dim: Sensorium: length of a style.
        content_encoder: Sensorium: use the content encoder (ablation C on).
        fusion: Sensorium: use fusion and its style encoder, not SPADE's VAE (ablation D on).
        per_domain: Sensorium: a style encoder and a discriminator for each domain (ablation E).
        discriminator_lr_ratio: Sensorium: the discriminators' rate, as a multiple of lr.
        vgg: Sensorium: the network of the perceptual loss; none leaves that loss out.
        vgg_layers: Sensorium: how many of its five stages are compared.
        vgg_weight: Sensorium: weight of the perceptual loss.
        feature_weight: Sensorium: weight of the discriminator's feature loss.
        pixel_weight: Sensorium: weight of a pixel L1 loss, which the paper does not use.
    """

    kind: Literal["polymorphic", "conditional", "separate", "encoder", "sensorium"] = "polymorphic"
    from_parent: bool = True

    z_dim: int = 512
    w_dim: int = 512
    mapping_layers: int = 8
    channel_base: int = 32768
    channel_max: int = 512
    deviation_group: int = 4

    morph: bool = True
    morph_scale: int = 4
    morph_width: int = 128
    eta: float = 3.0
    head_ratio: float = 0.5
    head_width: int | None = None
    residual_heads: bool = True
    shared_heads: int = 1

    frozen_core_layers: int = 3
    frozen_discriminator_layers: int = 3
    lr: float = 0.002
    core_lr_ratio: float = 0.2
    r1_weight: float = 1.0
    r1_every: int = 16
    path_weight: float = 2.0
    path_every: int = 4
    mixing: float = 0.9
    average_kimg: float = 20.0
    weight_by_size: bool = True
    colour_weight: float = 0.0
    augment: bool = True
    augment_target: float = 0.6
    augment_max: float = 0.8
    mirror: bool = False

    images_per_pass: int | None = None
    memory_gb: float | None = None
    compile: bool = False

    encoder_width: int = 64
    lpips_weight: float = 0.8
    latent_weight: float = 0.1

    sensorium_width: int = 64
    sensorium_max_width: int = 1024
    fusion_width: int = 128
    style_dim: int = 256
    content_encoder: bool = True
    fusion: bool = True
    per_domain: bool = True
    discriminator_lr_ratio: float = 4.0
    vgg: Literal["vgg19", "vgg16", "none"] = "vgg19"
    vgg_layers: int = 5
    vgg_weight: float = 10.0
    feature_weight: float = 10.0
    pixel_weight: float = 0.0

    def __post_init__(self) -> None:
        may_be_zero = (
            "shared_heads frozen_core_layers frozen_discriminator_layers core_lr_ratio r1_weight "
            "path_weight mixing average_kimg colour_weight augment_target augment_max "
            "lpips_weight latent_weight vgg_weight feature_weight pixel_weight"
        )
        numbers = [f.name for f in fields(self) if type(getattr(self, f.name)) in (int, float)]
        _require(self, "model.", " ".join(set(numbers) - set(may_be_zero.split())), may_be_zero)
        if self.morph_scale.bit_count() != 1:
            raise PolymorphError(
                f"model.morph_scale must be a power of two, not {self.morph_scale}."
            )
        for name, most in (
            ("mixing", 1),
            ("augment_target", 1),
            ("augment_max", 1),
            ("vgg_layers", 5),
        ):
            if getattr(self, name) > most:
                raise PolymorphError(f"model.{name} must be at most {most}.")


def unused_settings(kind: str) -> list[str]:
    """The model settings that only the other paper's model has."""
    names = [each.name for each in fields(ModelSettings)]
    sensoriums = names[names.index("sensorium_width") :]
    shared = ("kind", "lr", "average_kimg", "mirror", "images_per_pass", "memory_gb", "compile")
    if kind == "sensorium":
        return [name for name in names if name not in (*shared, *sensoriums)]
    return sensoriums


@dataclass
class EvaluationSettings:
    """The metrics during fit, and the defaults of test.

    Args:
        every_kimg: Interval of the metrics during fit, which also run at its end. 0 is never.
        features: Where distances are measured. Only inception gives FID; pixels needs no download.
        feature_size: The size at which resnet18 or dinov2 sees images.
        samples: Samples per domain in test.
        fit_samples: Samples per domain during fit, if fewer.
        reference: The real split that samples are compared with.
        judge_steps: Training steps of the domain classifier, and of the other judges.
    """

    every_kimg: float = 200.0
    features: Features = "inception"
    feature_size: int = 224
    samples: int = 50_000
    fit_samples: int = 10_000
    reference: Literal["train", "val"] = "train"
    judge_steps: int = 2000

    def __post_init__(self) -> None:
        _require(self, "evaluation.", "feature_size judge_steps", "every_kimg")
        if min(self.samples, self.fit_samples) < 2:
            raise PolymorphError("Metrics need at least 2 samples.")
        limits.check("Samples", max(self.samples, self.fit_samples), limits.SAMPLES)
        limits.check("evaluation.feature_size", self.feature_size, limits.FEATURE_SIZE)


@dataclass
class Settings:
    """A run. Lengths and intervals count thousands of images per domain.

    Args:
        out: The run's folder. By default runs/<config name>.
        parent: A trained parent: a model, a run, or NVIDIA's or rosinality's file.
        add_to: A model to add the data's new domains, or encoders, to. Its own stay as they are.
        kimg: Length of the aligned stage.
        parent_kimg: Length of the parent's stage, which runs when there is no parent.
        seed: Decides the first weights, the order of the data and all noise.
        checkpoint_kimg: Interval of checkpoints and sample grids.
        checkpoint_minutes: Checkpoints are also written this often.
        keep_checkpoints: How many of the newest checkpoints stay.
        trainer: Lightning Trainer options, such as --trainer.devices 2 or --trainer.logger.
    """

    data: DataSettings = field(default_factory=DataSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    evaluation: EvaluationSettings = field(default_factory=EvaluationSettings)
    trainer: dict[str, Any] = field(default_factory=dict)
    out: str | None = None
    parent: str | None = None
    add_to: str | None = None
    kimg: float = 2000.0
    parent_kimg: float = 10_000.0
    seed: int = 0
    checkpoint_kimg: float = 50.0
    checkpoint_minutes: float = 10.0
    keep_checkpoints: int = 2

    def __post_init__(self) -> None:
        _require(self, "", "checkpoint_kimg checkpoint_minutes", "kimg parent_kimg")
        if self.keep_checkpoints < 2:
            raise PolymorphError(
                "keep_checkpoints must be 2 or more, in case the newest is damaged."
            )
        if self.parent and self.add_to:
            raise PolymorphError("Give --parent or --add-to, not both.")

"""Training an encoder for each domain of a frozen model (appendix C.4)."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from polymorph.checkpoints.foreign import read_any
from polymorph.checkpoints.model_file import ModelFile, build_generator
from polymorph.config.settings import ModelSettings
from polymorph.data.dataset import Dataset
from polymorph.errors import PolymorphError
from polymorph.images import sheets
from polymorph.models.generator import Generator
from polymorph.nets.backbones.pretrained import LPIPS
from polymorph.runtime.randomness import normal, seeded
from polymorph.training.datamodule import MultiDomainDataModule
from polymorph.training.modules.assembly import generator_of
from polymorph.training.modules.base import MicroBatch, StageModule, update_average


class EncoderModule(StageModule):
    """Pixel and LPIPS losses on real images, and the latent loss on generated ones."""

    def __init__(
        self,
        data: MultiDomainDataModule | Dataset,
        settings: ModelSettings,
        add_to: str | Path,
        seed: int = 0,
    ) -> None:
        super().__init__(data, settings, seed)
        base = read_any(add_to)
        old = generator_of(base, "--add-to")
        old.check_data(self.dataset.size, self.dataset.channels)
        with seeded(seed, "weights"):
            self.generator = _with_encoders(old, self.dataset.domains, settings.encoder_width)
        self.average = deepcopy(self.generator).requires_grad_(False).eval()
        self.discriminators = base.discriminators and base.discriminators.requires_grad_(False)
        self.origin = base.origin
        self.lpips = [LPIPS()] if settings.lpips_weight else []  # In a list, out of checkpoints.

    def train_on(self, passes: Sequence[MicroBatch], batch_size: int) -> None:
        self.step_optimizer(
            0, (loss for part in passes for d in part.pixels for loss in self.losses(part, d))
        )
        seen = self.images + batch_size
        update_average(self.average, self.generator, batch_size, seen, self.settings.average_kimg)

    def losses(self, part: MicroBatch, domain: str) -> Iterator[Tensor]:
        gan, settings = self.generator, self.settings
        reals = self.reals(part, domain)
        redrawn = gan.render(gan.encode(reals, domain), domain)
        loss = self.record_loss(f"pixels/{domain}", F.mse_loss(redrawn, reals), part.share)
        for lpips in self.lpips:
            with torch.autocast(self.device.type, torch.bfloat16, enabled=self.in_bf16):
                distance = lpips.to(self.device)(redrawn, reals).mean()
            loss = loss + settings.lpips_weight * self.record_loss(
                f"lpips/{domain}", distance, part.share
            )
        yield loss

        with torch.no_grad():
            w = gan.map(normal(self.rng, len(part), gan.z_dim))
            fakes = gan.render(w, domain).clamp(-1, 1)
        # ‖E(G(w)) - w‖, over √w_dim so that one weight suits any model.
        error = (gan.encode(fakes, domain) - w).norm(dim=1).mean() / gan.w_dim**0.5
        yield settings.latent_weight * self.record_loss(f"latent/{domain}", error, part.share)

    def configure_optimizers(self) -> list[torch.optim.Adam]:
        return [
            self.adam(
                [{"params": self.generator.parameters(), "lr": self.settings.lr}], (0.9, 0.99)
            )
        ]

    def probe(self, images: int) -> None:
        gan, domain = self.generator, self.dataset.domains[-1]
        blank = torch.zeros(
            images, gan.channels, gan.resolution, gan.resolution, device=self.device
        )
        redrawn = gan.render(gan.encode(blank, domain), domain)
        for lpips in self.lpips:
            lpips.to(self.device)(redrawn, blank)

    def model_file(self) -> ModelFile:
        return ModelFile(self.average, self.discriminators, self.origin)

    @torch.no_grad()
    def pictures(self) -> dict[str, Image.Image]:
        rows = {}
        for domain in self.dataset.domains:
            held_out = self.dataset.val(domain)
            reals = rows[domain] = held_out.images(range(min(8, len(held_out)))).to(self.device)
            rows[f"{domain}, redrawn"] = self.average.render(
                self.average.encode(reals, domain), domain
            )
        return {"grid": sheets.grid(rows)}


def _with_encoders(old: Generator, domains: Sequence[str], width: int) -> Generator:
    """A frozen copy of `old`, in which the encoders of `domains` learn, new or as they were."""
    if old.spec.kind == "separate":
        raise PolymorphError("A separate baseline has no shared latent to encode into.")
    levels = range(len(old.spec.core.widths))
    widths = old.spec.encoder_widths or tuple(width << min(3, i) for i in reversed(levels))
    encoders = tuple(dict.fromkeys([*old.spec.encoders, *domains]))
    gan = build_generator(replace(old.spec, encoders=encoders, encoder_widths=widths))
    gan.load_state_dict(old.state_dict(), strict=False)
    gan.requires_grad_(False)
    gan.crop, gan.reading = old.crop, old.reading
    for domain in domains:
        gan.encoders[encoders.index(domain)].requires_grad_(True)
    return gan

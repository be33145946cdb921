"""What all our LightningModules share: counting in images, randomness, and one way to step."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from lightning import Callback, LightningModule
from lightning.pytorch.core.optimizer import LightningOptimizer
from lightning.pytorch.strategies import DDPStrategy
from PIL import Image
from torch import Tensor, nn

from polymorph.checkpoints.model_file import ModelFile
from polymorph.config.settings import ModelSettings
from polymorph.data.batches import Batch
from polymorph.data.dataset import Dataset
from polymorph.errors import PolymorphError
from polymorph.images.sheets import from_bytes
from polymorph.ops.augment import mirror
from polymorph.runtime.randomness import stream
from polymorph.training.callbacks.curves import Curves
from polymorph.training.datamodule import MultiDomainDataModule

CHECKPOINT_FORMAT = 1


@dataclass(frozen=True)
class MicroBatch:
    """As much of a batch as goes through the networks at once."""

    pixels: dict[str, Tensor]
    share: float  # Weight in this process's gradient, which DDP then averages with the others'.

    def __len__(self) -> int:
        return len(next(iter(self.pixels.values())))


class StageModule(LightningModule, ABC):
    """Trains one stage, with manual optimisation. `global_step` counts whole iterations."""

    rng: torch.Generator

    def __init__(
        self, data: MultiDomainDataModule | Dataset, settings: ModelSettings, seed: int
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.dataset = data if isinstance(data, Dataset) else data.dataset
        self.settings, self.seed = settings, seed
        self.images_per_pass = settings.images_per_pass
        self.steps = 0
        self.images = 0  # Per domain, over all processes. It is also the position in the data.
        self._reported: dict[str, Tensor] = {}
        self._counted = False

    @abstractmethod
    def train_on(self, passes: Sequence[MicroBatch], batch_size: int) -> None:
        """One iteration: a call of `step_optimizer` for each of its phases."""

    @abstractmethod
    def model_file(self) -> ModelFile:
        """The trained model as it stands."""

    @abstractmethod
    def pictures(self) -> dict[str, Image.Image]:
        """Sheets that show how training goes, by name."""

    @abstractmethod
    def probe(self, images: int) -> None:
        """The largest forward pass that a step keeps for backward. It must change no state."""

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Tensor]:
        self.rng = stream(
            self.seed, *self.dataset.domains, self.global_rank, self.images, device=self.device
        )
        self._reported, self._counted = {}, False
        # Each network chooses its own precision, and backward passes must not be autocast.
        with torch.autocast(self.device.type, enabled=False):
            self.train_on(list(self._passes(batch)), batch["size"])
        self.steps += 1
        self.images += batch["size"]
        return self._reported

    def _passes(self, batch: Batch) -> Iterator[MicroBatch]:
        local = len(next(iter(batch["pixels"].values())))
        size = self.images_per_pass or local
        for start in range(0, local, size):
            share = min(size, local - start) * self.trainer.world_size / batch["size"]
            yield MicroBatch(
                {d: x[start : start + size] for d, x in batch["pixels"].items()}, share
            )

    def step_optimizer(self, index: int, losses: Iterable[Tensor]) -> None:
        """One step of optimiser `index` on the sum of `losses`.

        Each loss is backpropagated before the next is computed, so only one graph is alive at a
        time, and the processes exchange gradients once however many losses there are.
        """
        optimizers = self.optimizers()
        optimizer = optimizers[index] if isinstance(optimizers, list) else optimizers
        assert isinstance(optimizer, LightningOptimizer)
        weights = [p for group in optimizer.param_groups for p in group["params"]]
        self.toggle_optimizer(optimizer)
        with self._unsynchronised():
            for loss in losses:
                self.manual_backward(loss)
        if self.trainer.world_size > 1:
            # DDP averages all that has accumulated during the first backward that may synchronise.
            self.manual_backward(0 * next(p for p in weights if p.grad is not None).sum())
        (optimizer.optimizer if self._counted else optimizer).step()
        self._counted = True
        optimizer.zero_grad()
        self.untoggle_optimizer(optimizer)

    def _unsynchronised(self) -> AbstractContextManager[Any]:
        strategy = self.trainer.strategy
        return (
            strategy.block_backward_sync() if isinstance(strategy, DDPStrategy) else nullcontext()
        )

    def reals(self, part: MicroBatch, domain: str) -> Tensor:
        images = from_bytes(part.pixels[domain][:, : self.dataset.channels])
        return mirror(images, self.rng) if self.settings.mirror else images

    def record_loss(self, name: str, value: Tensor, share: float = 1) -> Tensor:
        """Add `value` to a curve, and return it weighted by its pass's share."""
        weighted = value * share
        self._reported[name] = weighted.detach() + self._reported.get(name, 0)
        return weighted

    def all_reduce_mean(self, value: Tensor) -> Tensor:
        mean: Tensor = self.trainer.strategy.reduce(value.clone(), reduce_op="mean")
        return mean

    def adam(self, groups: list[dict[str, Any]], betas: tuple[float, float]) -> torch.optim.Adam:
        """A fused Adam over those of the groups' weights that are not frozen."""
        for group in groups:
            group["params"] = [p for p in group["params"] if p.requires_grad]
        return torch.optim.Adam([g for g in groups if g["params"]], betas=betas, fused=True)

    @property
    def in_bf16(self) -> bool:
        return self._trainer is not None and self.trainer.precision == "bf16-mixed"

    def setup(self, stage: str) -> None:
        if self.trainer.precision not in ("32-true", "bf16-mixed"):
            raise PolymorphError(
                f"Training runs in 32-true or bf16-mixed precision, not {self.trainer.precision}."
            )
        if isinstance(self.trainer.strategy, DDPStrategy):
            # Each phase leaves the other networks unused. Setting it here lets a stock
            # `Trainer(devices=2)` work as it is.
            self.trainer.strategy._ddp_kwargs["find_unused_parameters"] = True

    def configure_callbacks(self) -> list[Callback]:
        has_curves = any(isinstance(c, Curves) for c in self.trainer.callbacks)  # type: ignore[attr-defined]
        return [] if has_curves else [Curves()]

    def on_train_end(self) -> None:
        self.model_file()  # Brings the average's mean `w`, or its bank of styles, up to date.

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        progress = {"steps": self.steps, "images": self.images}
        checkpoint["polymorph"] = {"format": CHECKPOINT_FORMAT, **progress}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.steps = checkpoint["polymorph"]["steps"]
        self.images = checkpoint["polymorph"]["images"]
        # The rates are today's settings, so that a run which diverged can go on more gently.
        saved_states = checkpoint["optimizer_states"]
        for saved, fresh in zip(saved_states, self.configure_optimizers(), strict=True):
            for group, now in zip(saved["param_groups"], fresh.param_groups, strict=True):
                group.update(lr=now["lr"], betas=now["betas"])

    @abstractmethod
    def configure_optimizers(self) -> list[torch.optim.Adam]: ...


@torch.no_grad()
def update_average(average: nn.Module, live: nn.Module, batch: int, seen: int, kimg: float) -> None:
    """Move the average towards the live weights, with a half-life that grows to `kimg`."""
    half_life = max(min(kimg * 1000, 0.05 * seen), 1e-8)
    pairs = zip(average.parameters(), live.parameters(), strict=True)
    averages, lives = zip(*((a, b) for a, b in pairs if b.requires_grad), strict=True)
    torch._foreach_lerp_(averages, lives, 1 - 0.5 ** (batch / half_life))

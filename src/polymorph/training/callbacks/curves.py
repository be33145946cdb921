"""Curves and pictures, for any Lightning logger and as CSV."""

import csv
import math
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import MLFlowLogger, TensorBoardLogger
from PIL import Image
from torch import Tensor

from polymorph.errors import PolymorphError
from polymorph.runtime.files import replacing


class DivergedError(PolymorphError):
    def __init__(self, what: str, kimg: float) -> None:
        super().__init__(
            f"Training stopped at {kimg:g} kimg: {what} is not finite. The last good checkpoint "
            "is intact. Continue from it with a lower --model.lr or a higher --model.r1_weight."
        )


class Curves(Callback):
    """Averages what the module reports, and logs it against the images seen in all stages.

    The sums stay on the device between `log_every_n_steps`, so that no step waits for it.
    """

    def __init__(self, earlier_images: int = 0, table: Path | None = None) -> None:
        self.earlier_images, self.table = earlier_images, table
        self.latest: dict[str, float] = {}
        self._sums: dict[str, Tensor] = {}
        self._counts: Counter[str] = Counter()

    def position(self, trainer: Trainer) -> int:
        return self.earlier_images + int(trainer.lightning_module.images)  # type: ignore[arg-type]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Drop the rows of steps that were lost with a crash, and will be taken again."""
        if self.table is None or not trainer.is_global_zero:
            return
        lines = self.table.read_bytes().split(b"\r\n")[1:-1] if self.table.exists() else []
        kimg = self.position(trainer) / 1000
        kept = [line for line in lines if float(line.partition(b",")[0]) <= kimg]
        with replacing(self.table) as partial:
            partial.write_bytes(b"\r\n".join([b"kimg,name,value", *kept, b""]))

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        for name, value in outputs.items():
            self._sums[name] = value + self._sums.get(name, 0)
            self._counts[name] += 1
        every = trainer.log_every_n_steps  # type: ignore[attr-defined]
        if every and trainer.global_step % every == 0:
            self.flush(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.flush(trainer)

    def flush(self, trainer: Trainer) -> None:
        """Log the means since the last flush, and stop if one is not finite. All ranks call it."""
        if not self._sums:
            return
        means = torch.stack([total.float() / self._counts[n] for n, total in self._sums.items()])
        means = trainer.strategy.reduce(means, reduce_op="mean")
        values = dict(zip(self._sums, means.tolist(), strict=True))
        self._sums, self._counts = {}, Counter()
        for name, value in values.items():
            if not math.isfinite(value):
                raise DivergedError(name, self.position(trainer) / 1000)
        self.record(trainer, values)

    def record(self, trainer: Trainer, values: Mapping[str, float]) -> None:
        self.latest.update(values)
        if not trainer.is_global_zero:
            return
        images = self.position(trainer)
        for logger in trainer.loggers:
            logger.log_metrics({**values, "kimg": images / 1000}, step=images)
            logger.save()
        if self.table is not None:
            with self.table.open("a", newline="", encoding="utf-8") as file:
                rows = ((images / 1000, name, f"{value:.6g}") for name, value in values.items())
                csv.writer(file).writerows(rows)

    def record_picture(self, trainer: Trainer, name: str, picture: Image.Image) -> None:
        step = self.position(trainer)
        for logger in trainer.loggers:
            if isinstance(logger, TensorBoardLogger):
                logger.experiment.add_image(name, np.asarray(picture), step, dataformats="HWC")
            elif isinstance(logger, MLFlowLogger):
                logger.experiment.log_image(logger.run_id, picture, key=name, step=step)
            elif hasattr(logger, "log_image"):  # W&B's, and those that follow it.
                logger.log_image(name, [picture], step)
            elif hasattr(experiment := getattr(logger, "experiment", None), "log_image"):  # Comet.
                experiment.log_image(picture, name=name, step=step)  # type: ignore[union-attr]

"""`--minutes`: turning wall time into the stages' lengths."""

import time
from dataclasses import replace
from typing import Any

import torch
from lightning import Callback, Trainer

from polymorph.checkpoints.record import Record
from polymorph.config.models import GANSettings
from polymorph.config.settings import Settings
from polymorph.errors import PolymorphError
from polymorph.nets.backbones import dinov2
from polymorph.runtime.distributed import World
from polymorph.runtime.progress import log
from polymorph.training.modules.codes import BLOCK
from polymorph.training.runner.plan import Plan, Stage

CHILD_COST = 1.4  # A child's share of a step, against the parent's.
LEAVING_SECONDS = 4  # For the last save, and for the process to end.
METRICS_SHARE = 0.1  # Of the time, kept for the last metrics until some have been timed.
READING_SHARE = 0.2  # Of the time, at most, for the pictures that encoders are fitted on.


class Clock(Callback):
    """Moves the end of the stage in training, and of those after it, as it learns the pace.

    No step depends on a stage's length, so the lengths that it records give the same run again.
    The configured lengths only say how the stages compare.
    """

    def __init__(self, plan: Plan, world: World, started: float) -> None:
        assert plan.settings.minutes
        self.plan, self.world, self.minutes = plan, world, plan.settings.minutes
        self.started = started - 60 * plan.record.minutes_spent
        self.deadline = self.started + 60 * self.minutes
        self._shares = {stage.name: stage.images * self._cost(stage) for stage in plan.stages}
        self._measured = False

    def _cost(self, stage: Stage) -> float:
        most = getattr(self.plan.settings.model, "domains_per_step", None)
        return 1 + CHILD_COST * (len(stage.domains[:most]) - 1)

    def seconds_left(self) -> float:
        return self.deadline - LEAVING_SECONDS - time.monotonic()

    def check(self) -> None:
        if self.world.on_rank_zero(self.seconds_left) <= 0:
            raise PolymorphError(
                f"Getting ready has used up --minutes {self.minutes:g}. What was prepared or "
                "downloaded is kept, so the command will be quicker now; or give it more minutes."
            )

    def limit_reading(self, settings: GANSettings, grid: int, device: torch.device) -> None:
        """In a short run, fit a layout core's encoders on fewer pictures."""

        def affordable() -> int:
            for _ in range(2):  # The first call warms up.
                start = time.monotonic()
                dinov2.patches(torch.zeros(4, 3, 64, 64, device=device), grid).cpu()
            each = (time.monotonic() - start) / 4 * len(self.plan.dataset.domains)
            return max(1, int(READING_SHARE * self.seconds_left() / each / BLOCK)) * BLOCK

        settings.layout_pictures = min(
            settings.layout_pictures, self.world.on_rank_zero(affordable)
        )

    def begin(self, stage: Stage) -> None:
        self._stages = self.plan.stages[self.plan.stages.index(stage) :]
        shares = [self._shares[each.name] for each in self._stages]
        self._later = self.seconds_left() * (1 - shares[0] / sum(shares))  # For the later stages.
        self._first: tuple[float, int] | None = None
        metrics = METRICS_SHARE * bool(self.plan.settings.evaluation.every_kimg)
        self._last = self._slowest = 0.0
        self._unmeasured = metrics * self.seconds_left()

    def on_validation_end(self, *args: Any) -> None:
        self._unmeasured = 0

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        now, stage, size = time.monotonic(), self._stages[0], batch["size"]
        left, last = self.seconds_left() - self._later - self._unmeasured, self._stages[-1]
        if self._first is None:  # That step also made things ready, so it tells no pace.
            self._first, after = (now, pl_module.steps), last.images // size
            steps = max(1, (stage.images - pl_module.images) // size) if left > 0 else 0
        else:
            self._slowest = max(self._slowest, now - self._last)
            pace = (now - self._first[0]) / (pl_module.steps - self._first[1])
            steps = max(0, int((left - self._slowest) / pace))
            after = int(self._later / (pace * self._cost(last) / self._cost(stage)))
            self._measured = True
        self._last = now
        steps, after = (-n for n in self.world.all_reduce_max(-steps, -after))
        trainer.fit_loop.epoch_loop.max_steps = trainer.global_step + steps
        last.images = max(1, after) * size  # There are at most two stages.
        stage.images = pl_module.images + steps * size
        self._measured |= steps == 0 and stage is last

    def lengths(self) -> tuple[Settings, Record]:
        """The run with its lengths as they stand, to which it keeps if it is continued."""
        plan = self.plan
        record = replace(
            plan.record, recipe=plan.record.recipe | plan.settings.model.with_role("recipe")
        )
        if not self._measured:
            return plan.settings, record
        settings = _with_lengths(plan)
        return settings, replace(
            record,
            fixed=record.fixed | {"parent_kimg": settings.parent_kimg},
            minutes=self.minutes,
            minutes_spent=(time.monotonic() - self.started) / 60,
            kimg=settings.kimg,
        )

    def report(self) -> None:
        lengths = ", ".join(f"{stage.name} {stage.images / 1000:g}" for stage in self.plan.stages)
        log.info(f"{self.minutes:g} minutes gave these kimg, which config.yaml records: {lengths}.")


def _with_lengths(plan: Plan) -> Settings:
    settings = replace(plan.settings, minutes=None, kimg=0)
    for stage in plan.stages:
        setattr(settings, "parent_kimg" if stage.name == "parent" else "kimg", stage.images / 1000)
    return settings

"""What happens beside the steps: the progress bar, and saving."""

import time
from statistics import fmean
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from polymorph.apps.outputs import Output
from polymorph.checkpoints.model_file import ModelFile
from polymorph.config.settings import Settings
from polymorph.errors import PolymorphError
from polymorph.runtime.distributed import World
from polymorph.runtime.progress import bar
from polymorph.training.callbacks.curves import Curves, DivergedError
from polymorph.training.modules.base import StageModule
from polymorph.training.runner.plan import Stage
from polymorph.training.runner.run import Run
from polymorph.training.runner.signals import StopRequest, stopped


def module_of(trainer: Trainer) -> StageModule:
    assert isinstance(trainer.lightning_module, StageModule)
    return trainer.lightning_module


def is_due(trainer: Trainer, batch: Any, every_kimg: float) -> bool:
    """Whether this step crossed a multiple of `every_kimg`, or is the stage's last."""
    images, every = module_of(trainer).images, max(1, round(every_kimg * 1000))
    crossed: bool = images // every > (images - batch["size"]) // every
    return every_kimg > 0 and (crossed or trainer.global_step == trainer.max_steps)


class Progress(Callback):
    """A bar in kimg, with the time left."""

    def __init__(self, stage: Stage, curves: Curves) -> None:
        self.stage, self.curves = stage, curves

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar = bar(
            self.stage.name.capitalize(),
            self.stage.images / 1000,
            initial=module_of(trainer).images / 1000,
            bar_format="{desc}: {percentage:3.0f}%|{bar}| {n:.2f}/{total:g} kimg "
            "[{elapsed}, {remaining} left{postfix}]",
            leave=True,
            delay=0,
            smoothing=0.05,
        )

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:
        means = {
            short: fmean(values)
            for short, kind in (("G", "generator/"), ("D", "discriminator/"))
            if (values := [v for name, v in self.curves.latest.items() if name.startswith(kind)])
        }
        self.bar.set_postfix_str(", ".join(f"{k} {v:.2f}" for k, v in means.items()), refresh=False)
        self.bar.update(min(module_of(trainer).images, self.stage.images) / 1000 - self.bar.n)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar.close()

    def on_exception(self, trainer: Trainer, *args: Any) -> None:
        if hasattr(self, "bar"):
            self.bar.close()


def snapshot(module: StageModule, earlier_images: int, **notes: float) -> ModelFile:
    """The module's model, with its length over all stages."""
    file = module.model_file()
    file.notes = {"kimg": (earlier_images + module.images) / 1000, **notes}
    return file


def publish(run: Run, stage: Stage, file: ModelFile) -> None:
    if stage.name == "parent":
        file.save(run.parent)
    file.save(run.model)


class Saving(Callback):
    """Writes a checkpoint, the model and pictures: at intervals, at the end, and on a signal."""

    def __init__(
        self,
        settings: Settings,
        run: Run,
        stage: Stage,
        curves: Curves,
        world: World,
        stop: StopRequest,
    ) -> None:
        self.settings, self.run, self.stage = settings, run, stage
        self.curves, self.world, self.stop = curves, world, stop

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.stop.listen()
        self._saved_at, self._saved_steps = time.monotonic(), module_of(trainer).steps

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        overdue = time.monotonic() - self._saved_at > 60 * self.settings.checkpoint_minutes
        signal_number, is_overdue = self.world.all_reduce_max(self.stop.number, overdue)
        # Metrics can take minutes, in which a scheduler would not wait for a save.
        intervals = (self.settings.checkpoint_kimg, self.settings.evaluation.every_kimg)
        scheduled = any(is_due(trainer, batch, every) for every in intervals)
        if scheduled or is_overdue or signal_number:
            self._save(trainer, with_pictures=scheduled)
        if signal_number:
            kimg = self.curves.position(trainer) / 1000
            raise stopped(signal_number, kimg, trainer.is_global_zero)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._saved_steps != module_of(trainer).steps:  # Something else stopped the trainer.
            self._save(trainer, with_pictures=False)

    def _save(self, trainer: Trainer, with_pictures: bool) -> None:
        module, run, images = module_of(trainer), self.run, self.curves.position(trainer)
        self.curves.flush(trainer)
        if not torch.stack([weight.isfinite().all() for weight in module.parameters()]).all():
            raise DivergedError("a weight", images / 1000)
        file = snapshot(module, self.curves.earlier_images)
        # Trainer.save_checkpoint ends in a barrier, where a full disk would hang the others.
        checkpoint = trainer._checkpoint_connector.dump_checkpoint(weights_only=False)

        def write() -> None:
            path = run.checkpoint_path(self.stage.name, module.steps)
            output = Output("fit", run.samples)
            try:
                trainer.strategy.checkpoint_io.save_checkpoint(checkpoint, path)
                publish(run, self.stage, file)
                run.prune(self.settings.keep_checkpoints)
                for name, picture in module.pictures().items() if with_pictures else ():
                    output.sheet(output.spare_name(f"{name}-{images / 1000:010.3f}.png"), picture)
                    self.curves.record_picture(trainer, name, picture)
            except OSError as error:
                raise PolymorphError(
                    f"Saving into {run.folder} failed: {error}. Earlier checkpoints are intact. "
                    "Free some disk space, and the same command continues."
                ) from error

        self.world.on_rank_zero(write)
        self._saved_at, self._saved_steps = time.monotonic(), module_of(trainer).steps

"""`fit`: from settings to a trained model, stage by stage, from wherever the run stands."""

import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from lightning import Callback
from lightning.pytorch.loggers import TensorBoardLogger

from polymorph.checkpoints.model_file import ModelFile, read_header
from polymorph.config.settings import Settings
from polymorph.data.dataset import Dataset
from polymorph.errors import PolymorphError, StoppedError
from polymorph.evaluation.evaluator import Evaluator
from polymorph.evaluation.subject import settings_of
from polymorph.nets.discriminators.residual import deviation_group
from polymorph.runtime import hardware
from polymorph.runtime.progress import log
from polymorph.training.callbacks.curves import Curves
from polymorph.training.callbacks.evaluation import LIGHTER_METRICS, Metrics, measure
from polymorph.training.datamodule import MultiDomainDataModule
from polymorph.training.modules.base import StageModule
from polymorph.training.modules.encoder import EncoderModule
from polymorph.training.modules.gan import PolymorphicGANModule
from polymorph.training.modules.sensorium import SensoriumModule
from polymorph.training.runner import memory
from polymorph.training.runner.cluster import Cluster
from polymorph.training.runner.plan import Plan, Stage, make_plan
from polymorph.training.runner.run import AtomicCheckpointIO, Checkpoint, Run
from polymorph.training.runner.saving import Progress, Saving, publish, snapshot
from polymorph.training.runner.signals import StopRequest, stopped

_NARROWER = "a smaller --data.size or --model.channel_base"


def fit(settings: Settings) -> Path:
    """Train, or continue, the run in `settings.out`, and return its model file."""
    if settings.out is None:
        raise PolymorphError("The run needs a folder. Give --out, or a --config to name it after.")
    run = Run(settings.out)
    if settings.model.kind == "encoder" and settings.add_to:
        # Encoders change no sample, so none is measured now, and `test` goes on as for the model.
        evaluation = replace(settings_of(settings.add_to).evaluation, every_kimg=0)
        settings = replace(settings, evaluation=evaluation)
    cluster = Cluster(settings.trainer)
    with ExitStack() as stack:
        cluster.world.on_rank_zero(lambda: stack.enter_context(run.lock()))
        plan = cluster.world.on_rank_zero(lambda: make_plan(settings, run))
        if plan.finished:
            log.info(f"{run.folder} is already finished.")
            return run.model
        if "WANDB_RUN_ID" not in os.environ:  # So that W&B continues one run over restarts.
            os.environ["WANDB_RUN_ID"] = plan.record.id
            stack.callback(os.environ.pop, "WANDB_RUN_ID")
        _Training(settings, cluster, run, plan).go()
    return run.model


def build_module(
    settings: Settings, dataset: Dataset, parent: str | Path | None = None
) -> StageModule:
    model, seed = settings.model, settings.seed
    if model.kind == "sensorium":
        return SensoriumModule(dataset, model, seed=seed)
    if model.kind == "encoder" and settings.add_to:
        return EncoderModule(dataset, model, settings.add_to, seed)
    return PolymorphicGANModule(dataset, model, parent=parent, add_to=settings.add_to, seed=seed)


class _Training:
    def __init__(self, settings: Settings, cluster: Cluster, run: Run, plan: Plan) -> None:
        self.settings, self.cluster, self.run, self.plan = settings, cluster, run, plan
        self.world, self.stop = cluster.world, StopRequest()
        self.evaluator: Evaluator | None = None

    def go(self) -> None:
        stages, resume = self.plan.stages, self.plan.resume
        first = 1 if resume and resume.stage != stages[0].name else 0
        if resume and resume.images >= stages[first].images:
            self._republish(first, resume)
            first, resume = first + 1, None
        if first == len(stages):
            if self.settings.evaluation.every_kimg and not self.world.on_rank_zero(
                self.run.best.exists
            ):
                file = ModelFile.read(self.run.model)  # The run died during its only metrics.
                file.model.to(self.cluster.device)
                measure(file, self._evaluator(), self.run)
            log.info(f"{self.run.folder} is already finished. A larger --kimg extends it.")
            return
        self._check_ahead()
        with self.stop.listening():
            for index in range(first, len(stages)):
                self._train(index, resume if index == first else None)
            # A signal may have come after the last step, during its save or its metrics.
            if (
                number := self.world.all_reduce_max(self.stop.number)[0]
            ) and self.run.model.exists():
                raise stopped(number, read_header(self.run.model).notes["kimg"], False)
        log.info(f"Finished. The model is {self.run.model}, and grids are in {self.run.samples}.")

    def _check_ahead(self) -> None:
        """Whatever could fail late fails now."""
        settings, dataset = self.settings, self.plan.dataset
        counts = ", ".join(f"{domain} ({count:,})" for domain, count in dataset.counts.items())
        log.info(f"Training on {counts} at {dataset.size} px.")
        log.info(f"Running on {self.cluster.describe()}, {self.cluster.precision}.")
        last = build_module(settings, dataset, settings.parent)
        size = memory.checkpoint_bytes(last)
        del last
        self.world.on_rank_zero(lambda: self.run.check_space(size, settings.keep_checkpoints))
        if settings.evaluation.every_kimg:
            self.evaluator = self._evaluator()
        if not settings.add_to:  # Otherwise the weights that edits and latents rest on are frozen.
            self.world.on_rank_zero(self.run.keep_models)
        self.world.on_rank_zero(lambda: self.plan.record.write(self.run.folder))
        self.world.on_rank_zero(lambda: self.run.write_config(settings))

    def _evaluator(self) -> Evaluator:
        with hardware.out_of_memory(LIGHTER_METRICS):
            evaluator = Evaluator(
                self.plan.dataset, self.settings.evaluation, self.cluster.device, self.world
            )
        evaluator.give_up = lambda: self.stop.number != 0
        return evaluator

    def _module(self, index: int) -> tuple[StageModule, int]:
        """A stage's module as it starts, and how many images the stage before it saw."""
        dataset = self.plan.dataset.with_domains(self.plan.stages[index].domains)
        if index == 0:
            return build_module(self.settings, dataset, self.settings.parent), 0
        earlier = round(read_header(self.run.parent).notes["kimg"] * 1000)
        return build_module(self.settings, dataset, self.run.parent), earlier

    def _republish(self, index: int, checkpoint: Checkpoint) -> None:
        """Write the model of a stage's last checkpoint, if the run died before it could."""

        def write() -> None:
            module, earlier = self._module(index)
            module.images = checkpoint.images
            kimg = (earlier + checkpoint.images) / 1000
            if not self.run.model.exists() or read_header(self.run.model).notes["kimg"] != kimg:
                saved = AtomicCheckpointIO().load_checkpoint(checkpoint.path)
                module.load_state_dict(saved["state_dict"])
                publish(self.run, self.plan.stages[index], snapshot(module, earlier))

        self.world.on_rank_zero(write)

    def _train(self, index: int, resume: Checkpoint | None) -> None:
        settings, stage = self.settings, self.plan.stages[index]
        module, earlier = self._module(index)
        steps, images = (resume.steps, resume.images) if resume else (0, 0)
        if resume:
            log.info(f"Continuing from {resume.path}, at {(earlier + images) / 1000:g} kimg.")
        batch = settings.data.batch_size
        module.images_per_pass = self._images_per_pass(module, stage)
        data = MultiDomainDataModule(
            module.dataset, batch_size=batch, seed=settings.seed, workers=settings.data.workers
        )
        curves = Curves(earlier, self.run.curves)
        callbacks: list[Callback] = [
            curves,
            Progress(stage, curves),
            Saving(settings, self.run, stage, curves, self.world, self.stop),
        ]
        if self.evaluator:
            is_last = index == len(self.plan.stages) - 1
            callbacks.append(Metrics(self.evaluator, curves, self.run if is_last else None))
        trainer = self.cluster.trainer(
            default_root_dir=self.run.folder,
            max_steps=steps - (images - stage.images) // batch,
            callbacks=callbacks,
            plugins=[AtomicCheckpointIO()],
            logger=TensorBoardLogger(self.run.folder, "logs", "", purge_step=earlier + images + 1),
        )
        half = module.images_per_pass // 2
        with hardware.out_of_memory(f"--model.images_per_pass {half}" if half else _NARROWER):
            trainer.fit(module, datamodule=data, ckpt_path=resume.path if resume else None)
        if module.images < stage.images:  # By trainer.max_time, or a user's callback.
            raise StoppedError("The trainer stopped early", (earlier + module.images) / 1000, 1)

    def _images_per_pass(self, module: StageModule, stage: Stage) -> int:
        """A CPU's choice is recorded, since it must add up gradients the same way to continue."""
        settings, cluster, record = self.settings, self.cluster, self.plan.record
        batch = settings.data.batch_size
        wanted, on_cpu = -(-batch // self.world.size), cluster.device.type == "cpu"
        key = f"{stage.name}, {wanted} images, {settings.model.memory_gb} GB"
        size = settings.model.images_per_pass or (on_cpu and record.images_per_pass.get(key))
        if not size:
            sharing = cluster.local_processes if on_cpu else 1
            with hardware.out_of_memory(_NARROWER):
                fitting = memory.images_that_fit(module, wanted, cluster.device, sharing)
            size = min(self.world.all_gather(fitting))
            if on_cpu:
                record.images_per_pass[key] = size
                self.world.on_rank_zero(lambda: record.write(self.run.folder))
        size = min(size, wanted)
        if size < wanted:
            log.info(f"{size} images per pass fit, so {-(-wanted // size)} passes make a step.")
        if isinstance(module, PolymorphicGANModule):
            usual = module.discriminators.spec.group
            passes = {size, *(n % size or size for n in (wanted, max(1, batch // self.world.size)))}
            if (group := min(deviation_group(n, usual) for n in passes)) < usual:
                log.warning(f"The minibatch-deviation group shrinks from {usual} to {group}.")
        return size

"""A run's metrics: at intervals of kimg, on screen, and deciding its best model."""

from contextlib import suppress
from statistics import fmean
from typing import Any

from lightning import Trainer

from polymorph.checkpoints.model_file import ModelFile, read_header
from polymorph.evaluation.evaluator import Evaluator, GaveUpError, Scores
from polymorph.evaluation.testing import track
from polymorph.runtime.hardware import out_of_memory
from polymorph.runtime.progress import log
from polymorph.training.callbacks.evaluation import Evaluation
from polymorph.training.runner.run import Run
from polymorph.training.runner.saving import is_due

LIGHTER_METRICS = "a smaller --evaluation.feature_size, or --evaluation.every_kimg 0"


class Tracking(Evaluation):
    """With an `evaluator` that all stages share. `run` is given in the stage that has a best."""

    def __init__(self, evaluator: Evaluator, run: Run | None) -> None:
        super().__init__(evaluator.settings)
        self.evaluator, self.run = evaluator, run

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None: ...

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        due = is_due(trainer, pl_module.images, batch, self.settings.every_kimg)
        trainer.limit_val_batches = int(due)  # Lightning's own intervals count batches.

    def measure(self, module: Any) -> Scores:
        with suppress(GaveUpError):  # A signal came, and the scheduler will not wait.
            return measure(module.model_file(), self.evaluator, self.run)
        return {}


def measure(file: ModelFile, evaluator: Evaluator, run: Run | None) -> Scores:
    """The model's figures. It becomes the best of `run` if its mean distance is."""
    with out_of_memory(LIGHTER_METRICS):
        scores = track(file.model, evaluator)
    distance, settings = evaluator.network.distance_name, evaluator.settings
    summary = ", ".join(
        f"{domain} {values['distance']:.4g}"
        + (f" ({values['accuracy']:.0%})" if "accuracy" in values else "")
        for domain, values in scores.items()
    )
    log.info(f"{file.notes['kimg']:g} kimg, {distance} (accuracy): {summary}")

    # Only figures of one protocol compete, so the name spells it out. Stored runs hold it too.
    family = distance.removesuffix("-small")
    tracked = (
        f"mean {family} of {len(scores)} domains at {settings.feature_size} px, "
        f"{min(settings.samples, settings.fit_samples)} samples against {settings.reference}"
    )
    file.notes[tracked] = fmean(values["distance"] for values in scores.values())

    def keep_if_best() -> None:
        notes = read_header(run.best).notes if run and run.best.exists() else {}
        if run and file.notes[tracked] < notes.get(tracked, float("inf")):
            file.save(run.best)

    evaluator.world.on_rank_zero(keep_if_best)
    return scores

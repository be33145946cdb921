"""FID or another distance, KID and domain accuracy during `fit`, and the best model by them."""

from contextlib import suppress
from statistics import fmean
from typing import Any

from lightning import Callback, LightningModule, Trainer

from polymorph.checkpoints.model_file import ModelFile, read_header
from polymorph.evaluation.evaluator import Evaluator, GaveUpError
from polymorph.evaluation.testing import track
from polymorph.runtime.hardware import out_of_memory
from polymorph.runtime.progress import log
from polymorph.training.callbacks.curves import Curves
from polymorph.training.runner.run import Run
from polymorph.training.runner.saving import is_due, module_of, snapshot

LIGHTER_METRICS = "a smaller --evaluation.feature_size, or --evaluation.every_kimg 0"


class Metrics(Callback):
    """The feature network and the classifier live here, away from autocast, DDP and checkpoints."""

    def __init__(self, evaluator: Evaluator, curves: Curves, run: Run | None) -> None:
        self.evaluator, self.curves, self.run = evaluator, curves, run

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if is_due(trainer, batch, self.evaluator.settings.every_kimg):
            file = snapshot(module_of(trainer), self.curves.earlier_images)
            with suppress(GaveUpError):  # A signal came, and the scheduler will not wait.
                self.curves.record(trainer, measure(file, self.evaluator, self.run))


def measure(file: ModelFile, evaluator: Evaluator, run: Run | None) -> dict[str, float]:
    """The model's figures by curve name. It becomes the best of `run` if its mean distance is."""
    with out_of_memory(LIGHTER_METRICS):
        scores = track(file.model, evaluator)
    distance, settings = evaluator.distance_name, evaluator.settings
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
    return {
        f"{distance if name == 'distance' else name}/{domain}": value
        for domain, values in scores.items()
        for name, value in values.items()
    }

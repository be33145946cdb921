"""The metrics, as callbacks of validation and test."""

from statistics import fmean
from typing import Any

import torch
from lightning import Callback, Trainer

from polymorph.config.settings import EvaluationSettings
from polymorph.evaluation import testing
from polymorph.evaluation.evaluator import Evaluator, Scores
from polymorph.runtime.distributed import World


class Evaluation(Callback):
    """Logs `val/distance`, `val/kid` and `val/accuracy`, and in a test every figure of `test`.

    Each is a mean over the domains, beside one for each, such as `val/distance/cat`. The feature
    network and the classifier live here, away from autocast, DDP and checkpoints.
    """

    names: tuple[str, ...] = ()  # The figures that it logs, if not all.
    evaluator: Evaluator

    def __init__(self, settings: EvaluationSettings | None = None) -> None:
        self.settings = settings or EvaluationSettings()

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        device, accuracy = trainer.strategy.root_device, not self.names or "accuracy" in self.names
        self.evaluator = Evaluator(pl_module.dataset, self.settings, device, World(), 0, accuracy)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        if not trainer.sanity_checking:
            self._log(pl_module, "val", self.measure(pl_module))

    def on_test_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        with torch.inference_mode(False), torch.no_grad():  # Inverting a picture takes gradients.
            report = testing.measure(pl_module.model_file().model, self.evaluator)
        self._log(pl_module, "test", report.domains)

    def measure(self, module: Any) -> Scores:
        return testing.track(module.model_file().model, self.evaluator)

    def _log(self, module: Any, prefix: str, scores: Scores) -> None:
        logged: dict[str, float] = {}
        for name in self.names or dict.fromkeys(name for each in scores.values() for name in each):
            values = {domain: each[name] for domain, each in scores.items() if name in each}
            logged |= {f"{prefix}/{name}": fmean(values.values())} if values else {}
            logged |= {f"{prefix}/{name}/{domain}": value for domain, value in values.items()}
            if name == "distance":  # Also under the name that says in which features.
                logged |= {
                    f"{self.evaluator.network.distance_name}/{d}": v for d, v in values.items()
                }
        in_fit = module.trainer.state.fn == "fit"  # There, `Curves` takes them to the loggers.
        module.log_dict(logged, logger=False if in_fit else None, sync_dist=True)


class Distance(Evaluation):
    """The distance and KID alone, which train no classifier."""

    names = ("distance", "kid")


class DomainAccuracy(Evaluation):
    """The share of samples that a classifier takes for their domain."""

    names = ("accuracy",)

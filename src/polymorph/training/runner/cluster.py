"""From `--trainer.*` options to running processes, and to a Trainer for each stage."""

import json
import logging
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from inspect import signature
from typing import Any

import torch
from jsonargparse import ArgumentError, ArgumentParser
from lightning import Fabric, Trainer
from lightning.fabric.plugins.environments.slurm import SLURMEnvironment
from lightning.fabric.strategies.ddp import DDPStrategy
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import Checkpoint, EarlyStopping

from polymorph.errors import PolymorphError, unknown
from polymorph.ops.precision import activation_dtype
from polymorph.runtime import hardware
from polymorph.runtime.distributed import World
from polymorph.runtime.progress import log

_OURS = {
    "max_steps": "--kimg",
    "max_epochs": "--kimg",
    "min_steps": "--kimg",
    "min_epochs": "--kimg",
    "fast_dev_run": "--config tiny.yaml",
    "limit_train_batches": "--kimg",
    "accumulate_grad_batches": "--model.images_per_pass",
    "enable_checkpointing": "--checkpoint-kimg",
    "default_root_dir": "--out",
    "val_check_interval": "--evaluation.every_kimg",
    "check_val_every_n_epoch": "--evaluation.every_kimg",
    "limit_val_batches": "--evaluation.fit_samples",
    "gradient_clip_val": "--model.lr",
}
_NAMES = {"32-true": "fp32", "bf16-mixed": "bf16", "16-mixed": "fp16"}
_PRECISIONS = {"32": "32-true", "16": "16-mixed"} | {ours: name for name, ours in _NAMES.items()}
_NOISE = (
    ".*does not have many workers.*",
    ".*resuming from a checkpoint that ended before the epoch ended.*",
    ".*module.s. in eval mode at the start of training.*",
    ".*LeafSpec.*",
    ".*`srun` command is available.*",
)


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hold back Lightning's advice, which is about a Trainer that the user did not make."""
    loggers = [logging.getLogger(f"lightning{name}") for name in ("", ".pytorch", ".fabric")]
    with warnings.catch_warnings(), ExitStack() as stack:
        for logger in loggers:
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        for message in _NOISE:
            warnings.filterwarnings("ignore", message)
        yield


def _instantiate(options: Mapping[str, Any]) -> dict[str, Any]:
    """Read options given as text, or as `class_path` and `init_args`, by Trainer's own types."""
    known = signature(Trainer.__init__).parameters
    arguments, ready = [], {}
    for key, value in options.items():
        name = key.partition(".")[0].removesuffix("+")
        if name in _OURS:
            raise PolymorphError(f"fit does not use trainer.{name}. Set {_OURS[name]} instead.")
        if name not in known:
            raise unknown("option", f"trainer.{name}", (f"trainer.{each}" for each in known))
        if name == "precision":
            ready[name] = _PRECISIONS.get(str(value), value)
            continue
        try:
            for each in value if key.endswith("+") and isinstance(value, list) else [value]:
                arguments.append(f"--{key}={each if isinstance(each, str) else json.dumps(each)}")
        except TypeError:
            ready[name] = value
    if not arguments:
        return ready
    given = {argument[2:].partition("=")[0].partition(".")[0].rstrip("+") for argument in arguments}
    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(Trainer, skip={name for name in known if name not in given})
    try:
        return {**vars(parser.instantiate(parser.parse_args(arguments))), **ready}
    except (ArgumentError, ImportError) as error:
        raise PolymorphError(f"A trainer option cannot be used: {error}") from error


class Cluster:
    """Starts or joins the job's processes first of all, so that they can agree on a plan."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options = _instantiate(options)
        if ":" in (accelerator := str(self.options.get("accelerator"))):  # Such as cuda:1.
            device = hardware.pick_device(accelerator)
            chosen = [device.index] if device.type == "cuda" else 1
            self.options |= {"accelerator": device.type, "devices": chosen}
        elif accelerator in ("None", "auto", "gpu", "cuda"):
            hardware.pick_device("cuda" if accelerator == "cuda" else "auto")
        strategy = self.options.get("strategy", "auto")
        if strategy not in ("auto", "ddp", "ddp_find_unused_parameters_true"):
            raise PolymorphError(f"fit scales out with trainer.strategy ddp, not {strategy}.")
        precision = self.options.get("precision") or "auto"
        if precision != "auto":
            activation_dtype(precision)

        layout = {
            k: v for k, v in self.options.items() if k in ("accelerator", "devices", "num_nodes")
        }
        if "LOCAL_RANK" not in os.environ:
            os.environ["POLYMORPH_LAUNCHER"] = str(os.getpid())
        # Under SLURM or torchrun, the job's shape is the default, but not in an interactive shell.
        for name, variables in _JOB_SHAPE.items():
            for variable in variables[: None if SLURMEnvironment.detect() else 1]:
                if os.environ.get(variable, "").isdigit():
                    layout.setdefault(name, int(os.environ[variable]))
        try:
            fabric = Fabric(**layout)
            if (
                isinstance(fabric.strategy, DDPStrategy)
                and not torch.distributed.is_nccl_available()
            ):
                fabric = Fabric(**layout, strategy=DDPStrategy(process_group_backend="gloo"))
            fabric.launch()
        except (MisconfigurationException, ValueError, RuntimeError) as error:
            raise PolymorphError(f"The trainer's devices cannot be used: {error}") from error
        self.device, self.world = fabric.device, World()
        self.local_processes = max(1, self.world.size // layout.get("num_nodes", 1))
        if precision == "auto":
            best = set(self.world.all_gather(hardware.best_precision(self.device)))
            precision = best.pop() if len(best) == 1 else "32-true"
        if precision == "16-mixed" and self.device.type != "cuda":
            raise PolymorphError("fp16 needs a CUDA device. Take bf16-mixed or 32-true.")
        self.options |= {**layout, "precision": precision}
        self.options["strategy"] = "ddp" if self.world.size > 1 else "auto"
        if self.world.rank > 0:
            log.setLevel(logging.ERROR)
        if self.device.type == "cuda":
            self.options.setdefault("benchmark", not self.options.get("deterministic"))

    def describe(self) -> str:
        processes = f"{self.world.size} process{'es' * (self.world.size > 1)}"
        return f"{processes}, {hardware.describe(self.device)}"

    @property
    def precision(self) -> str:
        return _NAMES[self.options["precision"]]

    def trainer(self, last: bool = True, **ours: Any) -> Trainer:
        """The user's callbacks and plugins join ours, and their other options replace ours.

        Those that watch for the best model join only the `last` stage, whose figures can compete.
        """
        options = {
            "enable_model_summary": False,
            "val_check_interval": 1,  # Any step may be followed by validation, but none is yet.
            "limit_val_batches": 0,
            "check_val_every_n_epoch": None,
            "max_epochs": -1,
            **ours,
            **self.options,
        }
        for name in ("callbacks", "plugins"):
            theirs = self.options.get(name) or []
            options[name] = [
                *ours.get(name, ()),
                *(theirs if isinstance(theirs, list) else [theirs]),
            ]
        later = () if last else (Checkpoint, EarlyStopping)
        options["callbacks"] = [c for c in options["callbacks"] if not isinstance(c, later)]
        options["enable_checkpointing"] = any(
            isinstance(c, Checkpoint) for c in options["callbacks"]
        )
        options["enable_progress_bar"] = False  # Lightning's counts batches; ours counts images.
        try:
            return Trainer(**options)
        except (MisconfigurationException, ValueError) as error:
            raise PolymorphError(f"A trainer option cannot be used: {error}") from error


_JOB_SHAPE = {
    "devices": ("LOCAL_WORLD_SIZE", "SLURM_NTASKS_PER_NODE"),
    "num_nodes": ("GROUP_WORLD_SIZE", "SLURM_NNODES"),
}


def synchronize(device: torch.device) -> None:
    """Wait until the device has done what it was asked."""
    if device.type != "cpu":
        torch.accelerator.synchronize(device)

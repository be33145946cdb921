"""Callbacks and a logger that tests hand to `fit` through its trainer options."""

import json
import os
import signal
from pathlib import Path

import torch
from lightning import Callback
from lightning.pytorch.loggers import Logger
from torch import nn

from polymorph.training import PolymorphicGANModule


def option(name, **arguments):
    callback = {"class_path": f"spies.{name}", "init_args": arguments}
    return ["--trainer.callbacks", json.dumps([callback])]


class Watch(Callback):
    """Writes what each rank drew and holds after every step."""

    def __init__(self, folder: str):
        self.folder, self.steps = Path(folder), []

    def on_train_start(self, trainer, module):
        self.exchanges = 0

        share = module._share_gradients

        def counted(gradients):
            self.exchanges += 1
            share(gradients)

        def by_ddp(state, bucket):
            raise AssertionError("DDP exchanged gradients too.")

        module._share_gradients = counted
        trainer.strategy.model.register_comm_hook(None, by_ddp)

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        self.steps.append(
            {
                "pixels": batch["pixels"]["house"],
                "noise": torch.randn(8, generator=module.rng),
                "state": {name: t.clone() for name, t in module.state_dict().items()},
                "exchanges": self.exchanges,
                "step": module.steps - 1,
            }
        )
        self.exchanges = 0

    def on_train_end(self, trainer, module):
        torch.save(self.steps, self.folder / f"rank{trainer.global_rank}.pt")


class Disturb(Callback):
    """Does something bad in the middle of one step, on the last rank."""

    def __init__(self, what: str, domains: int, step: int):
        self.what, self.at = what, (domains, step)

    def on_after_backward(self, trainer, module):
        if (len(module.dataset.domains), module.steps) != self.at:
            return
        self.at = None
        if self.what == "nan":
            module.discriminators.nets[0].logit.bias.data.fill_(torch.nan)
        elif self.what == "stop":  # As trainer.max_time does.
            trainer.should_stop = True
        elif self.what == "memory":
            torch.empty(2**60, dtype=torch.uint8)
        elif self.what == "kill in save":
            torch.save = _die_while_writing
        elif trainer.global_rank == trainer.world_size - 1:
            os.kill(os.getpid(), getattr(signal, self.what))


def _die_while_writing(checkpoint, file):
    file.write(b"PK half a checkpoint")
    file.flush()
    os.kill(os.getpid(), signal.SIGKILL)


class Notebook(Logger):
    name, version = "notebook", 0

    def __init__(self):
        super().__init__()
        self.rows, self.pictures = [], []

    def log_hyperparams(self, params):
        pass

    def log_metrics(self, metrics, step=None):
        self.rows.append((step, metrics))

    def log_image(self, key, images, step):
        self.pictures.append((key, step))


class Mine(PolymorphicGANModule):
    def extra_losses(self, images, domain):
        return {"dark": 100 * images.mean()}

    def build_discriminator(self, domain):
        return nn.Sequential(
            nn.Conv2d(3, 4, 4, 2), nn.Softplus(), nn.Dropout(0.1), nn.Conv2d(4, 1, 4, 2)
        )

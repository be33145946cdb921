"""A progress bar in kimg."""

from collections.abc import Callable
from typing import Any

from lightning import Callback, Trainer

from polymorph.runtime.progress import bar
from polymorph.training.callbacks.curves import Curves

_FORMAT = "{l_bar}{bar}| {n:.2f}/{total:g} kimg [{elapsed}, {remaining} left{postfix}]"


class Progress(Callback):
    """Shows the losses that `curves` last read, so that it never waits for the device."""

    def __init__(self, name: str, images: Callable[[], int], curves: Curves) -> None:
        self.name, self.images, self.curves = name, images, curves

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        style = {"bar_format": _FORMAT, "leave": True, "delay": 0, "smoothing": 0.05}
        self.bar = bar(self.name, self.images() / 1000, initial=pl_module.images / 1000, **style)

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *args: Any) -> None:
        names, latest = {"G": "loss/generator", "D": "loss/discriminator"}, self.curves.latest
        shown = (f"{short} {latest[name]:.2f}" for short, name in names.items() if name in latest)
        self.bar.set_postfix_str(", ".join(shown), refresh=False)
        self.bar.total = self.images() / 1000
        self.bar.update(min(pl_module.images, self.images()) / 1000 - self.bar.n)

    def on_train_end(self, *args: Any) -> None:
        if hasattr(self, "bar"):
            self.bar.close()

    def on_exception(self, *args: Any) -> None:
        self.on_train_end()

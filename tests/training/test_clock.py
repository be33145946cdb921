"""The clock here is a made-up one, which only steps move."""

import os
import shutil
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import cli, refused, same_weights, tiny
from lightning import Callback

from polymorph import PolymorphError, read_settings
from polymorph.errors import StoppedError
from polymorph.training import fit


class Machine(Callback):
    """A step takes a second for each domain, and three times as long after `slows` seconds."""

    def __init__(self, monkeypatch, slows=1e9, stops=1e9):
        self.now, self.slows, self.stops = 1.0, slows, stops
        for module in ("clock", "saving"):
            made_up = SimpleNamespace(monotonic=lambda: self.now)
            monkeypatch.setattr(f"polymorph.training.runner.{module}.time", made_up)

    def on_train_batch_start(self, trainer, module, *args):
        self.now += len(module.dataset.domains) * (3 if self.now > self.slows else 1)
        if self.now > self.stops:
            os.kill(os.getpid(), signal.SIGTERM)

    def fit(self, dataset, minutes, **options):
        options = {"data.root": str(dataset.folder), "out": "run", "minutes": minutes, **options}
        settings = read_settings(["tiny.yaml"], {"evaluation.every_kimg": 0, **options})
        settings.trainer = {"callbacks": [self], "accelerator": "cpu", "precision": "32"}
        fit(settings, started=1.0)
        return self.now - 1


def again(out):
    """The run from scratch, by the config that it wrote."""
    cli("fit", "--config", "run/config.yaml", "--out", out, "--trainer.callbacks", "[]")
    return out


@pytest.mark.parametrize("slows", [1e9, 20])
def test_all_stages_fill_the_time_and_the_recorded_lengths_give_the_same_run(
    dataset, monkeypatch, slows
):
    assert 38 < Machine(monkeypatch, slows).fit(dataset, 1) < 60
    recorded = read_settings(["run/config.yaml"])
    assert recorded.minutes is None and min(recorded.parent_kimg, recorded.kimg) >= 0.016
    assert len(list(Path("run/samples").glob("grid-*"))) >= 4
    assert same_weights("run", again("other"))


@pytest.mark.parametrize("stops", [5, 30])
def test_an_interrupted_run_keeps_to_its_lengths_on_any_machine(dataset, monkeypatch, stops):
    with pytest.raises(StoppedError):
        Machine(monkeypatch, stops=stops).fit(dataset, 1)
    lengths = Path("run/config.yaml").read_text().partition("\nkimg")[2]
    whole = again("whole")
    Machine(monkeypatch, slows=0).fit(dataset, 1)
    assert Path("run/config.yaml").read_text().partition("\nkimg")[2] == lengths
    assert same_weights("run", whole)


@pytest.mark.parametrize("domains", ["[house]", "[house,bottle]"])
def test_only_more_minutes_or_kimg_extend_a_run(dataset, monkeypatch, domains):
    Machine(monkeypatch).fit(dataset, 0.3, **{"data.domains": domains})
    shutil.copytree("run", "short")
    assert "already finished" in cli(
        *tiny(dataset, "run", "--minutes", 0.3, "--data.domains", domains)
    )
    assert 12 < Machine(monkeypatch).fit(dataset, 0.6, **{"data.domains": domains}) < 24
    assert same_weights("run", again("whole")) and not same_weights("run", "short")
    cli(*tiny(dataset, "short", "--kimg", 0.06, "--data.domains", domains))
    assert read_settings(["short/config.yaml"]).kimg == 0.06


def test_too_little_time_is_said_before_training(dataset, monkeypatch):
    assert "above 0" in refused(*tiny(dataset, "run", "--minutes", 0))
    with pytest.raises(PolymorphError, match="used up --minutes"):
        Machine(monkeypatch).fit(dataset, 0.05)
    assert not Path("run/checkpoints").exists()

import sys
from pathlib import Path

import pytest
import yaml
from helpers import cli, refused, spawn

from polymorph.cli.main import COMMANDS
from polymorph.errors import PolymorphError
from polymorph.runtime.progress import bar


@pytest.mark.parametrize(
    "words", [["--help"], ["--version"], *([name, "--help"] for name in COMMANDS)], ids=" ".join
)
def test_help_does_not_load_torch(words):
    finished = spawn([sys.executable, "-X", "importtime", "-m", "polymorph", *words])
    assert finished.returncode == 0
    assert "polymorph" in finished.stdout
    assert " torch" not in finished.stderr


def test_print_config_shows_the_stack():
    printed = yaml.safe_load(
        cli("fit", "--config", "faces.yaml", "--config=paper.yaml", "--print_config", "--kimg", "5")
    )
    assert (printed["kimg"], printed["model"]["head_width"], printed["data"]["size"]) == (
        5,
        512,
        256,
    )


def test_mistakes_get_one_short_message():
    Path("file").touch()
    for words, message in (
        (["smaple"], "Did you mean 'sample'"),
        (["sample", "footwear"], "required: out"),
        (["sample", "footwear", "out", "--truncaton", "1"], "Did you mean '--truncation'"),
        (["sample", "footwear", "out", "--device", "tpu"], "no tpu device"),
        (["sample", "footwear", "file/out"], "Not a directory"),
        (["fit", "--config", "face.yaml"], "Did you mean 'faces.yaml'"),
        (["fit", "--config", "faces.yaml"], "--data.root"),
        (["fit", "--out", "--kimg", "3"], "--out needs a value"),
        (["fit", "--config", "encoder.yaml"], "--add-to"),
        (["test", "--config", "cars.yaml"], "no run folder"),
    ):
        error = refused(*words)
        assert message in error
        assert error.count("\n") == 1


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setattr("polymorph.cli.studio.find_spec", lambda name: None)
    assert 'pip install ".[studio]"' in refused("studio")


def test_the_demo_runs_the_four_commands(monkeypatch):
    monkeypatch.setattr("polymorph.data.shapes.COUNTS", {"train": 20, "val": 4})
    printed = cli("demo", "--out", "demo", "--config", "tiny.yaml")
    assert [line.split()[2] for line in printed.splitlines() if line.startswith("$")] == [
        "prepare",
        "fit",
        "sample",
        "test",
    ]
    assert "Part mIoU" in printed
    assert Path(printed.splitlines()[-1].split()[1].rstrip(":")).is_file()


def test_an_error_starts_its_own_line(monkeypatch):
    def fail(argv):
        shown = bar("Working", 9, delay=0)
        raise PolymorphError(f"{shown.total} went wrong.")

    monkeypatch.setattr("polymorph.cli.cache.run_cache", fail)
    assert refused("cache").splitlines()[-1] == "error: 9 went wrong."


def test_lists_grow_switches_need_no_value_and_numbers_may_be_negative():
    words = "--data.domains no --data.domains+ 010 --data.domains+=[a,b] --model.mirror --seed -1e0"
    printed = yaml.safe_load(cli("fit", *words.split(), "--print_config"))
    assert printed["data"]["domains"] == ["no", "010", "a", "b"]
    assert (printed["model"]["mirror"], printed["seed"]) == (True, -1)
    printed = cli("fit", "--config", "scarce-sandals", "--data.domains+", "wolf", "--print_config")
    assert yaml.safe_load(printed)["data"]["domains"][-1] == "wolf"

"""`polymorph fit` and `polymorph bench`, which take every setting as an option."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from polymorph.cli.main import COMMANDS
from polymorph.cli.parsing import say
from polymorph.config.settings import ModelSettings, Settings
from polymorph.errors import PolymorphError

_SWITCHES = [
    "--print_config",
    *(f"--model.{f.name}" for f in fields(ModelSettings) if f.type is bool),
]


def split_options(argv: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    """The configs, and every other `--name value` or `--name=value`."""
    configs, words = [], list(argv)
    options: dict[str, Any] = {}
    while words:
        name, equals, value = words.pop(0).partition("=")
        if not name.startswith("--"):
            raise PolymorphError(
                f"{name!r} follows no option. A config is given as --config {name}."
            )
        if not equals:  # A switch without a value is on.
            has_value = words and not words[0].startswith("--")
            if not (has_value or name in _SWITCHES or name.startswith("--trainer.")):
                raise PolymorphError(f"{name} needs a value.")
            value = words.pop(0) if has_value else "true"
        if name == "--config":
            configs.append(value)
        elif name.endswith("+"):  # jsonargparse's way to append to a list.
            options.setdefault(name[2:], []).append(value)
        else:
            options[name[2:]] = value
    return configs, options


def _settings(
    command: str, argv: Sequence[str], own: str = ""
) -> tuple[Settings | None, dict[str, Any]]:
    """The settings (None if they were only to be shown), and the command's `own` options."""
    from polymorph.config.presets import help_text, read_settings, to_yaml

    if {"-h", "--help"} & set(argv):
        print(help_text(f"polymorph {command}", COMMANDS[command][1]))
        return None, {}
    configs, options = split_options(argv)
    taken = {
        name: options.pop(name)
        for name in ("print_config", "device", *own.split())
        if name in options
    }
    if taken.get("device", "auto") != "auto":
        options.setdefault("trainer.accelerator", taken["device"])
    settings = read_settings(configs, options)
    if "print_config" in taken:
        print(to_yaml(settings), end="")
        return None, {}
    return settings, taken


def run_fit(argv: Sequence[str]) -> None:
    settings, _ = _settings("fit", argv)
    if settings:
        from polymorph.training import fit

        fit(settings)


def run_bench(argv: Sequence[str]) -> None:
    settings, own = _settings("bench", argv, own="domains json")
    if settings:
        from polymorph.apps.outputs import Output
        from polymorph.training.runner.bench import bench

        Output("bench").claim([own["json"]] if "json" in own else [])
        if not own.get("domains", "1").isdecimal():
            raise PolymorphError("--domains takes the number of domains to measure with.")
        result = bench(settings, int(own["domains"]) if "domains" in own else None)
        say(str(result))
        if "json" in own:
            result.save(Path(own["json"]))

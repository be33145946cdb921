"""Config files: finding presets, and reading YAML as its writer meant it."""

import json
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, is_dataclass, replace
from decimal import Decimal
from pathlib import Path
from typing import Any, get_type_hints

import yaml
from jsonargparse import ArgumentError, ArgumentParser, Namespace
from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import YAMLError

from polymorph.config.settings import SENSORIUM_LR, Settings, unused_settings
from polymorph.errors import PolymorphError, unknown

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the presets inside the package, and a checkout keeps them at its top.
PRESETS = (
    _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parents[1] / "configs"
)

_NULLS = (None, "null", "Null", "NULL", "~", "")
_PATHS = ("out", "parent", "add_to", "data.root")  # A folder may be called 2024, or yes.
_COLLECTIONS: dict[str, Any] = {"data.domains": None, "data.conditioning": [], "data.limit": {}}


def find_config(name: str | Path) -> Path:
    """A local file if there is one, else the preset of that name."""
    presets = {path.name: path for path in sorted(PRESETS.glob("*.yaml"))}
    path = Path(name).expanduser()
    found = path if path.is_file() else presets.get(str(name)) or presets.get(f"{name}.yaml")
    if found is None:
        raise unknown("config", str(name), presets, "(no such file or preset)")
    return found


def _types(kind: type = Settings, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, inner in get_type_hints(kind).items():
        if is_dataclass(inner) and isinstance(inner, type):
            yield from _types(inner, f"{prefix}{name}.")
        else:
            yield prefix + name, inner


KEYS = dict(_types())


def _as_text(text: str | bytes, where: str) -> Any:
    """Every scalar stays text, until its setting's type says what it is.

    YAML by itself would make a domain called `no` false, `010` eight, and `2e-3` a string.
    """
    try:
        return YAML(typ="base").load(text)
    except DuplicateKeyError as error:
        line = error.problem_mark.line + 1
        key = str(error.problem).partition(" with value")[0].removeprefix("found duplicate key ")
        raise PolymorphError(f"{where} has {key} twice, again in line {line}. Join them.") from None
    except (YAMLError, RecursionError) as error:
        raise PolymorphError(f"{where} is not valid YAML: {error}") from error


def _flatten(values: Any, where: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if not isinstance(values, dict):
        raise PolymorphError(f"{prefix.rstrip('.') or 'The top'} of {where} must hold key: value.")
    for name, value in values.items():
        key = prefix + name
        if key in ("data", "model", "evaluation", "trainer"):
            yield from _flatten({} if value in _NULLS else value, where, key + ".")
        else:
            yield key, value


def _check(key: str, where: str) -> str:
    if key.startswith(("trainer.", "data.limit.")):
        return key
    if key.replace("-", "_") not in KEYS:
        # The same name in another section is a likelier meaning than a similar one.
        moved = [k for k in KEYS if k.rpartition(".")[2] == key.rpartition(".")[2]]
        raise unknown("setting", key, moved if len(moved) == 1 else KEYS, where)
    return key.replace("-", "_")


def read_settings(
    configs: Sequence[str | Path] = (), options: Mapping[str, Any] | None = None
) -> Settings:
    """Stack config files, later over earlier, and then `options` such as `{"model.lr": 0.001}`."""
    values: dict[str, Any] = {}
    asked: dict[str, str] = {}  # Where each setting was chosen.
    paths = [find_config(name) for name in configs]
    for path in paths:
        lines = _flatten(_as_text(path.read_bytes(), str(path)) or {}, str(path))
        given = {_check(key, f"in {path}"): value for key, value in lines}
        values |= given
        # A config that 0.1.0 printed, as a run's is, lists the settings of both models.
        if not all(f"model.{name}" in given for name in ("morph", "style_dim", "lpips_weight")):
            asked |= dict.fromkeys(given, f" in {path}")
    for key, value in (options or {}).items():
        values[_check(key, "")], asked[_check(key, "")] = value, ""
    if paths and values.get("out") in _NULLS:
        values["out"] = "runs/" + "-".join(path.stem for path in paths)
    if values.get("model.kind") == "sensorium":
        values.setdefault("model.lr", SENSORIUM_LR)
    settings = _parse(values)
    for name in unused_settings(kind := settings.model.kind):
        if (key := f"model.{name}") in asked:
            owner = "Polymorphic-GAN" if kind == "sensorium" else "Sensorium"
            raise PolymorphError(
                f"{key}{asked[key]} is a setting of {owner}, but model.kind is {kind}. Leave it "
                "out, or start from a preset of that model."
            )
    return settings


def _whole(value: Any) -> Any:
    """A count may be written as 1e4 or 10000.0."""
    with suppress(ValueError, TypeError):
        if not isinstance(value, int) and float(value).is_integer():
            return int(Decimal(value))
    return value


def _parse(values: dict[str, Any]) -> Settings:
    def take(prefix: str) -> dict[str, Any]:
        return {k.removeprefix(prefix): values.pop(k) for k in list(values) if k.startswith(prefix)}

    trainer, limits = take("trainer."), take("data.limit.")
    paths = {key: values.pop(key) for key in _PATHS if key in values}
    for key, empty in _COLLECTIONS.items():
        if values.get(key) in _NULLS:
            values[key] = empty
        elif isinstance(text := values[key], str):
            values[key] = _as_text(text if text[0] in "[{" else f"[{text}]", key)
    if limits and isinstance(values["data.limit"], dict):
        values["data.limit"] = values["data.limit"] | limits
    if isinstance(values["data.limit"], dict):
        values["data.limit"] = {name: _whole(n) for name, n in values["data.limit"].items()}
    values |= {
        key: _whole(value) for key, value in values.items() if KEYS[key] in (int, int | None)
    }
    arguments = [f"--{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in values.items()]
    try:
        parsed = _parser().parse_args(arguments)
    except ArgumentError as error:
        raise PolymorphError(_short(error)) from error
    for key, value in paths.items():
        if isinstance(value, list | dict):
            raise PolymorphError(f"{key} takes one path, not {value}.")
        parsed[key] = None if value in _NULLS else str(value)
    if parsed.data.domains:  # jsonargparse would read the text "null" as None.
        parsed.data.domains = [unicodedata.normalize("NFC", str(d)) for d in values["data.domains"]]
    parsed.trainer = trainer
    settings: Settings = _build(Settings, parsed)
    return settings


def _parser(**options: Any) -> ArgumentParser:
    parser = ArgumentParser(exit_on_error=False, **options)
    parser.add_class_arguments(Settings)
    return parser


def help_text(command: str, summary: str) -> str:
    usage = f"{command} --config FILE [--config OVERLAY] [--print_config] [--NAME VALUE ...]"
    presets = ", ".join(path.name for path in sorted(PRESETS.glob("*.yaml")))
    parser = _parser(usage=usage, description=summary, epilog=f"Presets: {presets}")
    return parser.format_help()


def to_yaml(settings: Settings) -> str:
    """A config that gives these settings. Trainer options that are objects are only named."""
    plain = asdict(replace(settings, trainer={})) | {"trainer": settings.trainer}
    for name in unused_settings(settings.model.kind):
        del plain["model"][name]
    plain = json.loads(json.dumps(plain, default=lambda value: type(value).__name__))
    return yaml.safe_dump(plain, sort_keys=False, allow_unicode=True)


def _build(kind: Any, values: Namespace) -> Any:
    hints = get_type_hints(kind)
    return kind(
        **{
            name: _build(hint, values[name]) if is_dataclass(hint) else values[name]
            for name, hint in hints.items()
        }
    )


def _short(error: ArgumentError) -> str:
    """jsonargparse explains every type of a union, over many lines."""
    return " ".join(str(error).replace("Parser key", "The setting").split())[:300]

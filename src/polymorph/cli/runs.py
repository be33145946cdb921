"""The commands that work from a config: `fit`, `bench`, `test`, and `compare` over their runs."""

import argparse
import os
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from polymorph.cli.main import COMMANDS
from polymorph.cli.parsing import Parser, announce_device, count, positive, say
from polymorph.errors import PolymorphError, unknown
from polymorph.settings import Features, ModelSettings, Settings

if TYPE_CHECKING:
    from polymorph.evaluation.report import Report

_SWITCHES = [
    "--print_config",
    *(f"--model.{f.name}" for f in fields(ModelSettings) if f.type is bool),
]


def _options(argv: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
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
    from polymorph.presets import help_text, read_settings, to_yaml

    if {"-h", "--help"} & set(argv):
        print(help_text(f"polymorph {command}", COMMANDS[command][1]))
        return None, {}
    configs, options = _options(argv)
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
        from polymorph.training.bench import bench

        if not own.get("domains", "1").isdecimal():
            raise PolymorphError("--domains takes the number of domains to measure with.")
        result = bench(settings, int(own["domains"]) if "domains" in own else None)
        say(str(result))
        if "json" in own:
            result.save(Path(own["json"]))


def run_test(argv: Sequence[str]) -> None:
    parser = Parser("test")
    add = parser.add_argument
    add("model", nargs="?", help="a run folder, a model file, a shipped model or hf://owner/name")
    add(
        "--config",
        action="append",
        default=[],
        help="instead of a model: the run that this config writes",
    )
    add("--out", help="with --config: the run's folder, if fit was given one")
    add(
        "--data.root",
        dest="root",
        metavar="DATA",
        help="default: the pictures that it was trained on",
    )
    add("--samples", type=positive, help="per domain (default: the config's)")
    add(
        "--features",
        choices=get_args(Features),
        help="only inception gives FID (default: the config's)",
    )
    add("--feature-size", type=positive, help="the size at which resnet18 or dinov2 sees images")
    add("--reference", choices=("train", "val"), help="the real split to compare with")
    add(
        "--translations",
        type=count,
        help="held-out pictures per domain to translate (default: 500 with encoders)",
    )
    add("--seed", type=int, default=0)
    add("--json", type=Path, metavar="FILE", help="also write the figures here")
    add(
        "--picture",
        type=Path,
        metavar="FILE",
        help="where samples are shown beside their nearest real images",
    )
    parser.add_device()
    parser.epilog = (
        "Also takes fit's --evaluation.NAME and --trainer.NAME, such as --trainer.devices 2."
    )
    words, passed_on = list(argv), []
    while at := [i for i, w in enumerate(words) if w.startswith(("--trainer.", "--evaluation."))]:
        end = at[0] + (1 if "=" in words[at[0]] else 2)
        passed_on += words[at[0] : end]
        del words[at[0] : end]
    args = parser.read(words)
    if not (args.model or args.config):
        parser.error("name a model, or the --config that trained it")
    _test(args, _options(passed_on)[1])


def _test(args: argparse.Namespace, options: dict[str, Any]) -> None:
    from polymorph.evaluation.subject import configs_of
    from polymorph.evaluation.testing import evaluate, keep
    from polymorph.presets import read_settings

    model = str(args.model or args.out or read_settings(args.config).out)
    given = {
        name: getattr(args, name) for name in ("samples", "features", "feature_size", "reference")
    }
    options |= {f"evaluation.{name}": value for name, value in given.items() if value is not None}
    settings = read_settings(configs_of(model), options)
    if args.config:  # The run knows its data best, and the config says how to measure.
        configured = read_settings(args.config, options)
        data = settings.data if settings.data.root else configured.data
        settings = replace(configured, data=data)

    team, device = None, args.device
    trainer = {
        k.removeprefix("trainer."): v for k, v in options.items() if k.startswith("trainer.")
    }
    if trainer or os.environ.get("WORLD_SIZE", os.environ.get("SLURM_STEP_NUM_TASKS", "1")) != "1":
        from polymorph.training.cluster import Cluster

        cluster = Cluster({"accelerator": device, **trainer})
        team, device = cluster.team, cluster.device
        if team.rank == 0:
            say(f"Running on {cluster.describe()}.")
    else:
        device = announce_device(device)
    report = evaluate(
        model,
        args.root,
        settings,
        seed=args.seed,
        translations=args.translations,
        device=device,
        team=team,
    )
    if team is None or team.rank == 0:
        _show(report, args, keep(report, model))


def _show(report: "Report", args: argparse.Namespace, picture: Path | None) -> None:
    say(f"\n{report}")
    if args.json:
        report.save(args.json)
    if args.picture:
        report.save_picture(args.picture)
    if args.picture or picture:
        say(f"See also {args.picture or picture}.")


def run_compare(argv: Sequence[str]) -> None:
    parser = Parser("compare")
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="runs that differ only in their seed are averaged")
    add(
        "--out",
        type=Path,
        default=Path("comparison"),
        help="the folder for the tables and grid.png",
    )
    add(
        "--format", choices=("text", "markdown", "csv"), default="text", help="of the printed table"
    )
    add("--metrics", help="such as distance,accuracy (default: all)")
    add("--data.root", dest="root", metavar="DATA", help="test every run anew on these pictures")
    parser.add_device()
    args = parser.read(argv)

    from polymorph import sheets
    from polymorph.evaluation import comparison
    from polymorph.evaluation.report import CRITERIA
    from polymorph.files import write_text

    metrics = args.metrics.split(",") if args.metrics else list(CRITERIA)
    for metric in set(metrics) - set(CRITERIA):
        raise unknown("metric", metric, CRITERIA)
    methods = comparison.compare(args.runs, args.root, args.device)
    table = comparison.table(methods, metrics)
    write_text(args.out / "table.md", table.markdown() + "\n")
    write_text(args.out / "table.csv", table.csv())
    sheets.save(comparison.grid(methods), args.out / "grid.png")
    say(getattr(table, args.format)().rstrip("\n"))
    if args.format == "text":
        for method in methods:
            for finding in dict.fromkeys(f for report in method.reports for f in report.findings):
                say(f"{method.name}: {finding}")
        say(f"The tables and a grid of the same scenes are in {args.out}.")

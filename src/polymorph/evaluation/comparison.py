"""`compare`: several runs in one table, as in the papers."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from polymorph import sheets
from polymorph.checkpoints.locate import load, locate
from polymorph.checkpoints.model_file import read_header
from polymorph.errors import PolymorphError
from polymorph.evaluation.report import CRITERIA, Report, shown
from polymorph.evaluation.subject import data_of, run_of, settings_of
from polymorph.evaluation.testing import REPORT, evaluate, keep
from polymorph.files import sha256
from polymorph.models.generator import Generator
from polymorph.models.sensorium import Sensorium
from polymorph.progress import log
from polymorph.tables import Table


@dataclass
class Method:
    """Runs that differ in their seed alone."""

    name: str
    runs: list[str]
    reports: list[Report]


def compare(
    runs: Sequence[str], root: str | None = None, device: str | torch.device = "auto"
) -> list[Method]:
    """Each run's last `test`, or a new one if its model has changed since. Protocols must agree."""
    if len({locate(run).resolve() for run in runs}) < len(runs):
        raise PolymorphError("A run is named twice, which would understate the spread.")
    reports = {run: _report(run, root, device) for run in runs}
    if len({repr(report.protocol.pop("classifier")) for report in reports.values()}) > 1:
        log.warning("The runs were judged by different classifiers, so accuracy is left out.")
        for scores in (each for report in reports.values() for each in report.domains.values()):
            for name in [name for name in scores if name.endswith("accuracy")]:
                del scores[name]
    for i, run in enumerate(runs):
        for earlier in runs[:i]:
            if changed := list(_differences(reports[earlier].protocol, reports[run].protocol)):
                raise PolymorphError(
                    f"{earlier} and {run} were tested by different protocols:\n  "
                    + "\n  ".join(changed)
                    + "\nRun polymorph test on both with the same options."
                )
    groups: dict[str, list[str]] = {}
    for run in runs:
        groups.setdefault(_recipe(run), []).append(run)
    return [Method(_name(group), group, [reports[r] for r in group]) for group in groups.values()]


def _report(run: str, root: str | None, device: str | torch.device) -> Report:
    folder = run_of(run)
    if root is None and folder and (folder / REPORT).is_file():
        report = Report.read(folder / REPORT)
        if report.model_hash == sha256(locate(run)):
            return report
    log.info(f"Testing {run}.")
    report = evaluate(run, root, device=device)
    keep(report, run)
    return report


def _differences(a: dict[str, Any], b: dict[str, Any], prefix: str = "") -> list[str]:
    """Only what both have counts, since a baseline may draw fewer domains."""
    lines = []
    for key in sorted(a.keys() & b.keys()):
        if isinstance(a[key], dict) and isinstance(b[key], dict):
            lines += _differences(a[key], b[key], f"{prefix}{key}.")
        elif a[key] != b[key]:
            lines.append(f"{prefix}{key}: {a[key]} and {b[key]}")
    return lines


def _recipe(run: str) -> str:
    """Equal for runs of one method."""
    folder = run_of(run)
    if folder is None or locate(run) != locate(folder):
        return run
    s = settings_of(run)
    model = replace(s.model, images_per_pass=None, memory_gb=None, compile=False)
    # A run that trained its own parent is of one method with those that were given that parent.
    header = read_header(locate(run))
    return repr(
        (
            header.gan,
            header.sensorium,
            model,
            replace(s.data, root=None, workers=0),
            s.kimg,
            bool(s.add_to),
        )
    )


def _name(runs: Sequence[str]) -> str:
    names = [Path(run).resolve().name.removesuffix(".safetensors") for run in runs]
    common = re.sub(r"[-_ ]*(seed)?[-_ ]*\d*$", "", names[0])
    return names[0] if len(names) == 1 else f"{common or names[0]} ({len(names)} seeds)"


def table(methods: Sequence[Method], metrics: Sequence[str] = tuple(CRITERIA)) -> Table:
    """A block for each criterion, with the mean and standard deviation over seeds."""
    domains = list(dict.fromkeys(d for method in methods for d in method.reports[0].domains))
    rows, heading = [], ""
    for metric in metrics:
        label = CRITERIA[metric][0].format(**methods[0].reports[0].protocol)
        # A sub-row such as "  unmoved" needs its heading, since blocks lie between them here.
        heading = heading if label.startswith(" ") else re.split(r", | ↑| ↓", label)[0]
        label = f"{heading}, {label.strip()}" if label.startswith(" ") else label
        for method in methods:
            by_seed = [
                [r.domains.get(d, {}).get(metric, math.nan) for d in domains]
                for r in method.reports
            ]
            known = [[value for value in values if not math.isnan(value)] for values in by_seed]
            if all(known):
                columns = [*zip(*by_seed, strict=True), [fmean(values) for values in known]]
                rows.append([label, method.name, *(_cell(metric, column) for column in columns)])
    return Table(["Criterion", "Method", *domains, "Mean"], rows, labels=2)


def _cell(metric: str, values: Sequence[float]) -> str:
    mean = fmean(values)
    several = len(values) > 1 and not math.isnan(mean)
    return shown(metric, mean) + (f" ± {shown(metric, stdev(values))}" if several else "")


def grid(methods: Sequence[Method], seeds: Sequence[int] = range(4)) -> Image.Image:
    """A row for each method, with the same latents in every domain (figure 5)."""
    models = {method.name: load(method.runs[0]) for method in methods}
    gans = {name: model for name, model in models.items() if isinstance(model, Generator)}
    if not gans:
        return _restyled(methods, len(seeds))
    domains = list(dict.fromkeys(domain for gan in gans.values() for domain in gan.domains))

    def row(images: dict[str, Tensor]) -> list[Image.Image | None]:
        places = ((i, domain) for i in range(len(seeds)) for domain in domains)
        return [sheets.to_picture(images[d][i]) if d in images else None for i, d in places]

    rows = {name: row(gan.sample(seeds).images) for name, gan in gans.items()}
    return sheets.grid(rows, domains * len(seeds))


def _restyled(methods: Sequence[Method], each: int) -> Image.Image:
    """Sensoriums have no latents, so they redraw the same held-out pictures (its figure 3)."""
    rows = {}
    for method in methods:
        model, dataset = load(method.runs[0]), data_of(method.runs[0])
        assert isinstance(model, Sensorium)
        first, *others = (domain for domain in model.domains if domain in dataset.domains)
        targets = (others or [first])[:3]
        count = min(each, *(len(dataset.val(domain)) for domain in (first, *targets)))
        content = dataset.val(first).images(range(count))
        planes = dataset.val(first).centred(range(count))[:, model.channels :]
        styles = {domain: dataset.val(domain).images(range(count)) for domain in targets}
        rows["content"], rows["style"] = (
            content.repeat(len(targets), 1, 1, 1),
            torch.cat([*styles.values()]),
        )
        results = (model.translate(content, x, to=d, planes=planes) for d, x in styles.items())
        rows[method.name] = torch.cat(list(results))
    return sheets.grid(rows)

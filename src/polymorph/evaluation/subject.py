"""What a model was trained on and how it is measured, as far as its run or its file says."""

import json
from collections.abc import Sequence
from pathlib import Path

from polymorph.checkpoints.locate import locate
from polymorph.checkpoints.model_file import Header, read_header
from polymorph.data import builtin
from polymorph.data.dataset import Dataset
from polymorph.data.manifest import is_prepared
from polymorph.data.prepare import prepared
from polymorph.errors import PolymorphError
from polymorph.presets import PRESETS, read_settings
from polymorph.settings import Settings


def run_of(name: str | Path) -> Path | None:
    """The run folder that a model file lies in."""
    folder = locate(name).parent
    return (
        folder if (folder / "run.json").is_file() and (folder / "config.yaml").is_file() else None
    )


def configs_of(name: str | Path) -> list[Path]:
    """Its run's config, or else the preset of the built-in dataset that it was trained on."""
    if run := run_of(name):
        return [run / "config.yaml"]
    origin = read_header(locate(name)).origin
    return [PRESETS / f"{origin}.yaml"] if origin in ("footwear", "shapes") else []


def settings_of(name: str | Path) -> Settings:
    return read_settings(configs_of(name))


def data_of(name: str | Path, root: str | None = None, settings: Settings | None = None) -> Dataset:
    """The pictures at `root`, prepared as the model's were, or else those it was trained on."""
    header, run = read_header(locate(name)), run_of(name)
    data = (settings or settings_of(name)).data
    if root is None and run:
        folder = Path(json.loads((run / "run.json").read_bytes())["dataset"])
        if is_prepared(folder):
            return Dataset(folder, limits=data.limit)
    limits = data.limit if root in (None, data.root) else {}
    root = root or data.root or (header.origin and builtin.PREFIX + header.origin)
    if not root:
        raise PolymorphError(f"{name} does not say where its pictures are. Give --data.root.")
    size, channels, conditioning = _format(header)
    folder = prepared(
        root,
        size,
        channels=3 if channels == 3 else None,
        crop=header.crop,
        conditioning=conditioning,
    )
    return Dataset(folder, limits=limits)


def _format(header: Header) -> tuple[int, int, Sequence[str]]:
    if spec := header.sensorium:
        return spec.resolution, spec.channels, [each.name for each in spec.conditioning]
    assert header.gan is not None
    return header.gan.core.resolution, header.gan.core.channels, ()

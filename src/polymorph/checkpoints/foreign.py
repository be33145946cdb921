"""`import`: StyleGAN2 files of other programs, recognised by their content."""

import re
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from torch import Tensor

from polymorph.checkpoints import nvidia, rosinality
from polymorph.checkpoints.checkpoint import is_checkpoint
from polymorph.checkpoints.locate import locate
from polymorph.checkpoints.model_file import ModelFile
from polymorph.checkpoints.stylegan2 import StyleGAN2Weights
from polymorph.checkpoints.unpickling import Record, read_pickle
from polymorph.errors import PolymorphError
from polymorph.runtime.files import check_domain_names

DEFAULT_DOMAIN = "parent"
_WRAPPERS = re.compile(r"\b(?:module|_orig_mod)\.")  # What DDP and torch.compile add to names.


def read_any(name: str | Path) -> ModelFile:
    """One of our models by any of its names, or another program's file."""
    path = locate(name)
    return (
        ModelFile.read(path)
        if _is_safetensors(path) or is_checkpoint(path)
        else import_stylegan2(path)
    )


def import_stylegan2(
    path: str | Path, domain: str = DEFAULT_DOMAIN, lr_mlp: float | None = None
) -> ModelFile:
    """NVIDIA's or rosinality's StyleGAN2, wherever a file holds it. No code in the file runs.

    `lr_mlp` is the mapping network's relative rate, for a file that does not tell it.
    """
    path = Path(path).expanduser()
    check_domain_names([domain])
    if not path.is_file():
        raise PolymorphError(f"There is no file {path}.")
    try:
        if _is_safetensors(path):
            raise PolymorphError("It is a safetensors file. Polymorph's own need no import.")
        weights = _recognise(_read(path))
        weights.rate = lr_mlp or weights.rate
        file = weights.assemble(domain, path.stat().st_size)
    except PolymorphError as error:
        raise PolymorphError(f"{path} cannot be imported. {error}") from error
    except Exception as error:  # A damaged file can hold anything in any place.
        raise PolymorphError(
            f"{path} cannot be imported. It is damaged, or a variant of StyleGAN2 that is laid "
            f"out differently ({type(error).__name__}: {_brief(error)})."
        ) from error
    file.model.file = path.resolve()
    return file


def _brief(error: Exception) -> str:
    """Never the text of an object from the file, which could be made to take for ever."""
    first = error.args[0] if error.args else ""
    return first.partition("\n")[0][:100] if isinstance(first, str) else ""


def _is_safetensors(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(10)[7:] == b'\0{"'


def _read(path: Path) -> Any:
    with path.open("rb") as file:
        head = file.read(2)
    if head != b"PK" and not head.startswith(b"\x80"):
        raise PolymorphError("It is not a StyleGAN2 checkpoint: neither a pickle nor a torch file.")
    try:
        return read_pickle(path)
    except (EOFError, zipfile.BadZipFile) as error:
        raise PolymorphError("It is truncated or damaged. Download it again.") from error


def _recognise(content: Any) -> StyleGAN2Weights:
    parts = content.values() if isinstance(content, dict) else content
    if isinstance(content, dict | tuple | list) and any(
        isinstance(part, Record) and "tflib" in part.named for part in [content, *parts]
    ):
        raise PolymorphError(
            "It is a TensorFlow pickle. Convert it with legacy.py of NVIDIA's "
            "stylegan2-ada-pytorch, and import the result."
        )
    found = dict(_networks(content))
    markers = (nvidia.MARKER, rosinality.MARKER, nvidia.ALIAS_FREE)
    places = [
        (path, name.removesuffix(marker), marker)
        for path, values in found.items()
        for name in values
        for marker in markers
        if f".{name}".endswith(f".{marker}")
    ]
    if not places:
        raise PolymorphError("It is not a StyleGAN2 checkpoint: it holds no such generator.")
    path, prefix, marker = max(places, key=lambda place: _is_average(place[0] + place[1]))
    if marker == nvidia.ALIAS_FREE:
        raise PolymorphError(
            "It holds an alias-free generator (StyleGAN3). Only StyleGAN2 can be imported."
        )
    generator = {k.removeprefix(prefix): v for k, v in found[path].items() if k.startswith(prefix)}
    beside: dict[Any, Any] = content if isinstance(content, dict) else {}
    if marker == nvidia.MARKER:
        weights = nvidia.convert(generator, _discriminator(beside, found, "D"))
    else:
        weights = rosinality.convert(generator, _discriminator(beside, found, "d"))
    if isinstance(mean := beside.get("latent_avg"), Tensor):  # pSp repeats it for each layer.
        weights.generator["mapping.mean_w"] = mean.reshape(-1, mean.shape[-1])[0]
    if isinstance(synthesis := beside.get("synthesis"), dict) and synthesis.get("conv_clamp"):
        weights.generator_clamp = abs(float(synthesis["conv_clamp"]))  # As `export` writes it.
    for arguments in (beside.get("args"), beside.get("opts")):
        arguments = getattr(arguments, "state", None) or arguments
        if isinstance(arguments, dict) and arguments.get("lr_mlp"):
            weights.rate = float(arguments["lr_mlp"])
    return weights


def _networks(content: Any, path: str = "", depth: int = 2) -> Iterator[tuple[str, dict[str, Any]]]:
    """Every pickled module and dictionary near the top, with its names as they were unwrapped."""
    if not isinstance(content, dict):
        return
    values = nvidia.flattened(content) if nvidia.is_module(content) else content
    yield path, {_WRAPPERS.sub("", k): v for k, v in values.items() if isinstance(k, str)}
    inner = ((k, v) for k, v in content.items() if isinstance(k, str) and isinstance(v, dict))
    for key, value in islice(inner, 16 * bool(depth)):
        yield from _networks(value, f"{path}{key}.", depth - 1)


def _is_average(name: str) -> bool:
    return bool(re.search(r"(?<![a-z])ema(?![a-z])", name.lower()))


def _discriminator(
    content: dict[Any, Any], found: dict[str, dict[str, Any]], key: str
) -> dict[str, Any] | None:
    return None if content.get(key) is None else found.get(f"{key}.", {})

"""`import`: StyleGAN2 files of other programs, recognised by their content."""

import zipfile
from pathlib import Path
from typing import Any

from polymorph.checkpoints import nvidia, rosinality
from polymorph.checkpoints.checkpoint import is_checkpoint
from polymorph.checkpoints.locate import locate
from polymorph.checkpoints.model_file import ModelFile
from polymorph.checkpoints.stylegan2 import StyleGAN2Weights
from polymorph.checkpoints.unpickling import Record, read_pickle
from polymorph.errors import PolymorphError
from polymorph.runtime.files import check_domain_names

DEFAULT_DOMAIN = "parent"


def read_any(name: str | Path) -> ModelFile:
    """One of our models by any of its names, or another program's file."""
    path = locate(name)
    return (
        ModelFile.read(path)
        if _is_safetensors(path) or is_checkpoint(path)
        else import_stylegan2(path)
    )


def import_stylegan2(path: str | Path, domain: str = DEFAULT_DOMAIN) -> ModelFile:
    """NVIDIA's `.pkl` or rosinality's `.pt` as a model of one domain. No code in it runs."""
    path = Path(path).expanduser()
    check_domain_names([domain])
    if not path.is_file():
        raise PolymorphError(f"There is no file {path}.")
    try:
        if _is_safetensors(path):
            raise PolymorphError("It is a safetensors file. Polymorph's own need no import.")
        file = _recognise(_read(path)).assemble(domain, path.stat().st_size)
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
    if isinstance(content, dict):
        if any(isinstance(content.get(key), Record) and not content[key] for key in ("G_ema", "G")):
            return nvidia.convert(content)
        if {"g_ema", "g", "input.input", "module.input.input"} & content.keys():
            return rosinality.convert(content)
    raise PolymorphError("It is not a StyleGAN2 checkpoint: it holds no G_ema or g_ema generator.")

"""The picture files in a folder, a zip, or another tool's WebDataset shards."""

import gzip
import os
import tarfile
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit
from urllib.request import urlretrieve

from braceexpand import braceexpand

from polymorph.errors import PolymorphError
from polymorph.images import UnreadablePictureError, looks_like_picture
from polymorph.progress import log

MAX_FILE_BYTES = 2**30
MAX_UNPACK_RATIO = 100  # Holds for archives that unpack to more than MAX_FILE_BYTES.

_PICTURES = {
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".webp",
    ".bmp",
    ".tif",
    ".tiff",
    ".gif",
    ".avif",
    ".heic",
    ".heif",
}
# Pictures that we cannot read are named rather than ignored. Raw files would pass for TIFFs, and
# give only their thumbnail.
_UNSUPPORTED = {
    ".arw",
    ".cr2",
    ".cr3",
    ".dng",
    ".nef",
    ".raf",
    ".psd",
    ".jxl",
    ".jp2",
    ".svg",
    ".tga",
    ".ppm",
    ".exr",
}
_SHARDS = (".tar", ".tar.gz", ".tgz")


@dataclass(frozen=True, slots=True)
class Entry:
    """One file. `name` is its path inside the source, with forward slashes."""

    name: str
    size: int
    stamp: int  # Changes when the content does.
    fetch: Callable[[int], bytes]  # Reads at most so many bytes.
    file: str = ""  # The file on disk that holds it.

    def read(self) -> bytes:
        if self.size > MAX_FILE_BYTES:
            raise UnreadablePictureError(f"it is larger than {MAX_FILE_BYTES:,} bytes")
        try:
            content = self.fetch(self.size)
        except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            reason = getattr(error, "strerror", None) or error
            raise UnreadablePictureError(f"it cannot be read: {reason}") from error
        suffix = PurePosixPath(self.name).suffix.lower()
        if suffix in _UNSUPPORTED and not content.startswith((b"\x89PNG", b"\xff\xd8")):
            raise UnreadablePictureError(f"{suffix} files are not read; export it as PNG or JPEG")
        return content

    def is_picture(self) -> bool:
        if PurePosixPath(self.name).suffix.lower() in _PICTURES | _UNSUPPORTED:
            return True
        try:
            return looks_like_picture(self.fetch(16))
        except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error):
            return False


def is_clutter(name: str) -> bool:
    """What operating systems and editors leave among pictures."""
    *folders, file = name.split("/")
    return file.startswith("._") or any(f.startswith(".") or f == "__MACOSX" for f in folders)


def list_pictures(location: str | Path, stack: ExitStack) -> list[Entry]:
    """Every picture at `location`, by name. They can be read until `stack` closes."""
    text, path = str(location), Path(location).expanduser()
    if text.startswith("pipe:"):
        raise PolymorphError("pipe: addresses run a shell command, and are not accepted.")
    if path.is_dir():
        entries = _list_folder(path, stack)
    elif "://" in text or text.lower().endswith(_SHARDS):
        shards = [text] if path.exists() else braceexpand(text, escape=False)
        entries = (entry for shard in shards for entry in _list_shard(shard, stack))
    elif not path.exists():
        raise PolymorphError(f"There is no file or folder {text}.")
    elif path.suffix.lower() == ".zip" or _read_file(path, 0, 4) == b"PK\3\4":
        entries = _list_zip(path, stack)
    else:
        return [_file_entry(path, path.name)]
    return sorted((e for e in entries if e.is_picture()), key=lambda entry: entry.name)


def _read_file(path: str | Path, offset: int, size: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(offset)
        return file.read(size)


def _file_entry(path: str | Path, name: str) -> Entry:
    stat = os.stat(path) if os.path.exists(path) else os.lstat(path)  # A link may be broken.
    fetch = partial(_read_file, str(path), 0)
    return Entry(_tidy(name), stat.st_size, stat.st_mtime_ns, fetch, str(path))


def _tidy(name: str) -> str:
    """One spelling for a name, whichever system wrote it."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def _list_folder(
    folder: Path, stack: ExitStack, prefix: str = "", above: tuple[Path, ...] = ()
) -> Iterator[Entry]:
    if folder.resolve() in above:  # A link back up.
        return
    for item in os.scandir(folder):
        name = prefix + item.name
        if is_clutter(name + "/" * item.is_dir()):
            continue
        if item.is_dir():
            yield from _list_folder(Path(item), stack, name + "/", (*above, folder.resolve()))
        elif item.name.lower().endswith(_SHARDS):
            for entry in _list_shard(item.path, stack):
                yield replace(entry, name=_tidy(prefix) + entry.name)
        elif item.is_file() or not os.path.exists(item):
            yield _file_entry(item.path, name)


def _inside(name: str, archive: str | Path) -> str:
    path = PurePosixPath(name.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts or Path(path).anchor:
        raise PolymorphError(f"{archive} has an entry that points outside it: {name!r}.")
    return _tidy(str(path))


def _check_unpacked(size: int, archive: Path) -> None:
    if size > max(MAX_FILE_BYTES, MAX_UNPACK_RATIO * archive.stat().st_size):
        raise PolymorphError(
            f"{archive} unpacks to more than {MAX_UNPACK_RATIO} times its size, which is the "
            "limit. If you trust it, unpack it yourself and give the folder."
        )


def _list_zip(path: Path, stack: ExitStack) -> Iterator[Entry]:
    try:
        archive = stack.enter_context(zipfile.ZipFile(path))
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise PolymorphError(f"{path} is not a whole zip file: {error}.") from error
    _check_unpacked(sum(info.file_size for info in archive.infolist()), path)

    def fetch(info: zipfile.ZipInfo, size: int) -> bytes:
        with archive.open(info) as member:
            return member.read(size)

    for info in archive.infolist():
        name = info.filename
        if info.flag_bits & 1:
            raise PolymorphError(f"{path} is encrypted. Unpack it, and give the folder.")
        if not info.flag_bits & 0x800:  # macOS and Info-ZIP write UTF-8 without saying so.
            with suppress(UnicodeError):
                name = name.encode("cp437").decode()
        name = _inside(name, path)
        if not info.is_dir() and not is_clutter(name):
            yield Entry(name, info.file_size, info.CRC, partial(fetch, info))


def _list_shard(address: str, stack: ExitStack) -> Iterator[Entry]:
    """One picture from each sample of a WebDataset shard. Nothing else in it is decoded."""
    remote = "://" in address
    shown = urlsplit(address).path.rpartition("/")[2] if remote else address  # Queries hold keys.
    try:
        path = _download(address, shown, stack) if remote else Path(address).expanduser()
        stamp = 0 if remote else path.stat().st_mtime_ns
        if _read_file(path, 0, 2) == b"\x1f\x8b":
            path = _gunzip(path, stack)
        with tarfile.open(path, "r:") as tar:
            members = [member for member in tar if member.isreg()]
            # tarfile stops without a word at a cut or a damaged header.
            if _read_file(path, tar.offset, 512) != bytes(512):
                raise tarfile.ReadError("its end mark is missing")
    except (tarfile.TarError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise PolymorphError(f"The shard {shown} is truncated or damaged: {error}.") from error
    except OSError as error:
        raise PolymorphError(f"The shard {shown} cannot be read: {error}.") from error

    seen = set()
    # A sample's picture is `key.jpg`. Beside one, others such as `key.depth.png` do not count.
    for member in sorted(members, key=lambda m: PurePosixPath(m.name).name.count(".")):
        name = PurePosixPath(_inside(member.name, shown))
        key = name.parent / name.name.partition(".")[0]
        fetch = partial(_read_file, path, member.offset_data)
        entry = Entry(f"{_tidy(Path(shown).name)}/{name}", member.size, stamp, fetch)
        if key not in seen and not is_clutter(str(name)) and entry.is_picture():
            if name.name.count(".") == 1:
                seen.add(key)
            yield entry


def _scratch_file(stack: ExitStack) -> Path:
    return Path(stack.enter_context(TemporaryDirectory(prefix="polymorph-"))) / "shard.tar"


def _download(url: str, shown: str, stack: ExitStack) -> Path:
    if urlsplit(url).scheme not in ("http", "https"):
        raise PolymorphError(f"Shards are fetched by http or https, not {urlsplit(url).scheme}.")
    log.info(f"Downloading {shown}")
    return Path(urlretrieve(url, _scratch_file(stack))[0])


def _gunzip(path: Path, stack: ExitStack) -> Path:
    plain = _scratch_file(stack)
    with gzip.open(path) as packed, plain.open("wb") as unpacked:
        while chunk := packed.read(2**24):
            unpacked.write(chunk)
            _check_unpacked(unpacked.tell(), path)
    return plain

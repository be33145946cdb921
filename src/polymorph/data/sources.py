"""Which picture belongs to which domain and split."""

import hashlib
import json
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from polymorph.data.archives import Entry, is_clutter, list_pictures
from polymorph.errors import PolymorphError, unknown
from polymorph.files import check_domain_names
from polymorph.progress import log

_SPLITS = {"train": "train"} | dict.fromkeys(("val", "valid", "validation", "test"), "val")
OWN_MAPS = ("masks", "maps")  # Folders beside `images/` that hold a user's own conditioning.


@dataclass(frozen=True, slots=True)
class Source:
    """A picture, with the user's own maps of it by folder name."""

    picture: Entry
    split: str = "train"
    maps: Mapping[str, Entry] | None = None


@dataclass
class Collection:
    """Everything that one dataset is made from."""

    domains: dict[str, list[Source]]
    strays: list[Entry] = field(default_factory=list)  # Pictures in no domain's folder.
    classes: list[str] = field(default_factory=list)  # What the ids in `masks/` mean.
    origin: str | None = None  # The name of a built-in dataset.

    def select(self, names: Sequence[str] | None = None) -> "Collection":
        """The named domains or all of them, each checked to have pictures to train on."""
        for name in names or ():
            if name not in self.domains:
                raise unknown("domain", name, self.domains)
        domains = {name: self.domains[name] for name in sorted(names or self.domains)}
        check_domain_names(list(domains))
        for name, sources in domains.items():
            if not any(source.split == "train" for source in sources):
                raise PolymorphError(
                    f"The domain {name!r} has no pictures to train on. Fill or remove its folder."
                )
        return replace(self, domains=domains)

    def fingerprint(self) -> str:
        """Changes when any file does, without reading one."""
        digest = hashlib.sha256(repr(self.classes).encode())
        for domain, sources in self.domains.items():
            for source in sources:
                for e in (source.picture, *(source.maps or {}).values()):
                    digest.update(repr((domain, source.split, e.name, e.size, e.stamp)).encode())
        return digest.hexdigest()


def from_tree(location: str | Path, stack: ExitStack) -> Collection:
    """A folder or zip with a sub-folder for each domain, perhaps under `train/` and `val/`."""
    root = Path(location).expanduser()
    entries = list_pictures(location, stack)
    wrapper = _wrapper(entries, zipped=not root.is_dir())
    entries = [replace(entry, name=entry.name.removeprefix(wrapper)) for entry in entries]
    split_first = _has_splits(entry.name for entry in entries)

    found: dict[str, list[tuple[Entry, str]]] = defaultdict(list)
    strays = []
    for entry in entries:
        parts = entry.name.split("/")
        if split_first and len(parts) > 2 and parts[0].lower() in _SPLITS:
            found[parts[1]].append((entry, "/".join([parts[0], *parts[2:]])))
        elif not split_first and len(parts) > 1:
            found[parts[0]].append((entry, "/".join(parts[1:])))
        else:
            strays.append(entry)
    if not found:
        raise PolymorphError(
            f"{location} has no sub-folders of pictures. Give each domain a sub-folder, "
            "or name a single folder with: polymorph prepare --domain NAME=PATH"
        )
    domains = {name: pair_up(pictures) for name, pictures in found.items()}
    for folder in (root / wrapper / ("train" if split_first else "")).glob("*/"):
        name = unicodedata.normalize("NFC", folder.name)
        if name in domains or is_clutter(name + "/"):
            continue
        if any(file.name != "Thumbs.db" for file in folder.glob("[!.]*")):
            log.warning(f"{folder} holds no pictures (zips in it are not opened), so is no domain.")
        else:
            domains[name] = []  # A domain that the user forgot to fill.
    return Collection(domains, strays, read_classes(root / wrapper))


def from_places(
    places: Mapping[str, str | Path], holdouts: Mapping[str, str | Path], stack: ExitStack
) -> Collection:
    """Domains that were downloaded apart, each with an optional held-out set."""
    collection = Collection({})
    for name, place in places.items():
        collection.domains[name] = list_sources(place, stack)
        collection.classes = collection.classes or read_classes(Path(place).parent)
    for name, place in holdouts.items():
        if name not in places:
            raise unknown("domain", name, places, "in --holdout")
        held_out = list_sources(place, stack)
        if not held_out:
            raise PolymorphError(f"There are no pictures in {place}.")
        collection.domains[name] += [replace(source, split="val") for source in held_out]
    return collection


def list_sources(place: str | Path, stack: ExitStack) -> list[Source]:
    """The pictures of one domain."""
    entries = list_pictures(place, stack)
    wrapper = _wrapper(entries, zipped=False)
    return pair_up([(entry, entry.name.removeprefix(wrapper)) for entry in entries])


def pair_up(pictures: Sequence[tuple[Entry, str]]) -> list[Source]:
    """Read splits and own maps from the pictures' paths inside their domain."""
    has_splits = _has_splits(path for _, path in pictures)
    placed = []
    for entry, path in pictures:
        first, _, rest = path.partition("/")
        split = _SPLITS.get(first.lower()) if has_splits and rest else None
        folder, _, name = (rest if split else path).partition("/")
        stem = name.removesuffix(PurePosixPath(name).suffix)
        placed.append((entry, split or "train", folder, (split and first, stem)))
    if not any(folder == "images" for _, _, folder, _ in placed):
        return [Source(entry, split) for entry, split, _, _ in placed]
    maps: dict[object, dict[str, Entry]] = defaultdict(dict)
    for entry, _, folder, key in placed:
        if folder in OWN_MAPS:
            maps[key][folder] = entry
    return [
        Source(entry, split, maps.get(key))
        for entry, split, folder, key in placed
        if folder not in OWN_MAPS
    ]


def read_classes(folder: Path) -> list[str]:
    """Class names by id, from the folder's `classes.json`, if it has one."""
    path = folder / "classes.json"
    if not path.is_file():
        return []
    try:
        names = json.loads(path.read_bytes())
        if isinstance(names, dict):
            by_id = {int(key): name for key, name in names.items()}
            names = [by_id.get(i, f"class {i}") for i in range(min(max(by_id), 256) + 1)]
        if not isinstance(names, list) or not 0 < len(names) <= 256:
            raise ValueError("it must name 1 to 256 classes")
    except ValueError as error:
        raise PolymorphError(
            f'{path} must be like {{"0": "background", "1": "hair"}}: {error}'
        ) from error
    return [str(name) for name in names]


def _has_splits(paths: Iterable[str]) -> bool:
    """`train/` alone may be a domain of trains; beside `val/` or above folders, it is not."""
    deep = [parts for path in paths if len(parts := path.lower().split("/")) > 1]
    tops = {parts[0] for parts in deep}
    return "train" in tops and (
        len(tops & set(_SPLITS)) > 1
        or (len(tops) == 1 and 2 * sum(len(p) > 2 for p in deep) > len(deep))
    )


def _wrapper(entries: Sequence[Entry], zipped: bool) -> str:
    """The one folder around everything, where it only wraps: in a zip, or around the splits."""
    paths = [entry.name.partition("/") for entry in entries if "/" in entry.name]
    tops, inner = {top for top, _, _ in paths}, [rest for _, _, rest in paths]
    if len(tops) != 1 or min(tops).lower() in _SPLITS:
        return ""
    nested = sum("/" in name for name in inner)
    has_maps = {name.partition("/")[0] for name in inner} <= {"images", *OWN_MAPS}
    wraps = _has_splits(inner) if not zipped else 2 * nested > len(inner) and not has_maps
    # In `cat/train/1.png` the outer folder is the domain.
    around_pictures = _has_splits(inner) and all(name.count("/") == 1 for name in inner)
    return min(tops) + "/" if wraps and not around_pictures else ""

"""Files of one folder that make one sample, such as `7.rgb.jpg` with `7.seg.png`."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from polymorph.data.archives import Entry
from polymorph.errors import PolymorphError

_PICTURE = ("rgb", "image", "img", "photo", "color", "colour")
_MASK = ("mask", "seg", "segmentation", "semseg", "label", "labels", "gt")
_UNUSED = ("depth", "normal", "normals", "edge", "edges", "alpha", "matte", "instance", "trimap")
_NAMED = re.compile(rf"(?:(.+)[._-])?({'|'.join(_PICTURE + _MASK + _UNUSED)})", re.IGNORECASE)

Sample = tuple[Entry, Entry | None]  # A picture and its mask.


def samples(files: Sequence[Entry], in_shard: bool, field: str | None = None) -> list[Sample]:
    """The samples among the pictures of one folder. `field` names the file that is the picture."""
    found = _pair(files)
    if field:
        every = dict.fromkeys(files) | dict(found)
        return [(file, mask) for file, mask in every.items() if field.lower() in _spellings(file)]
    return _one_for_each_key(found) if in_shard else found


def split_stem(file: Entry) -> tuple[str, str]:
    """A file's name as the sample's and the field's, such as `7` and `mask` of `7_mask.png`."""
    stem = PurePosixPath(file.name).stem
    return (match[1] or "", match[2].lower()) if (match := _NAMED.fullmatch(stem)) else (stem, "")


def _spellings(file: Entry) -> set[str]:
    """Of `7.left.png`: `left.png` and `left`."""
    field = PurePosixPath(file.name).name.partition(".")[2].lower()
    return {field, field.partition(".")[0], split_stem(file)[1]}


def _pair(files: Sequence[Entry]) -> list[Sample]:
    """`face_mask.png` beside `face.png` is a mask only where most pictures have such a file."""
    parts = [split_stem(file) for file in files]
    # A picture may have a field's name too, as 7_sat.jpg has beside 7_mask.png.
    names = {name for name, word in parts if word not in _MASK + _UNUSED}
    owners = {name for name, word in parts if word in _MASK + _UNUSED}
    keys = {n: n if n in owners else re.sub(r"[._-][^._-]+$", "", n) for n in names}
    owners &= set(keys.values())
    if 2 * sum(key in owners for key in keys.values()) <= len(keys):
        return [(file, None) for file in files]
    masks = {name: file for (name, word), file in zip(parts, files, strict=True) if word in _MASK}
    return [
        (file, masks.get(keys.get(name, name)) if word not in _MASK else None)
        for (name, word), file in zip(parts, files, strict=True)
        if not (name in owners and word in _MASK + _UNUSED)
    ]


def _one_for_each_key(found: Sequence[Sample]) -> list[Sample]:
    """In WebDataset, all files that agree up to their first dot are one sample."""
    by_key: dict[str, dict[str, Sample]] = defaultdict(dict)
    for sample in found:
        key, _, field = PurePosixPath(sample[0].name).name.partition(".")
        # A folder that was only packed has names such as cat.7.jpg.
        by_key[key if field[:1].isalpha() else sample[0].name][field] = sample
    if len(by_key) < 2 or 2 * sum(len(fields) > 1 for fields in by_key.values()) <= len(by_key):
        return list(found)
    return [_choose(fields) for fields in by_key.values()]


def _choose(fields: dict[str, Sample]) -> Sample:
    named = [field for field in fields if field.partition(".")[0].lower() in _PICTURE]
    bare = [field for field in fields if "." not in field]
    photographs = [field for field in bare if field.lower() in ("jpg", "jpeg")]
    for candidates in (named, photographs, bare, list(fields)):
        if len(candidates) == 1:
            return fields[candidates[0]]
    raise PolymorphError(
        f"The sample of {fields[min(fields)][0].name} has several pictures: "
        f"{', '.join(sorted(fields))}. Choose one with: polymorph prepare --field {min(fields)}"
    )

"""The one reader of masks. What their values mean is decided once, for all of a folder's."""

import colorsys
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageFilter

from polymorph.data.archives import Entry
from polymorph.data.census import NEAR, Census, Mask, blended, neighbours, take_census
from polymorph.errors import PolymorphError
from polymorph.images.pictures import UnreadablePictureError
from polymorph.images.reading import UNLABELLED, Colour, Legend
from polymorph.runtime.progress import log

MOST_COLOURS = 32
_BLACK = (0, 0, 0)

Names = Mapping[int | Colour, str]  # What `classes.json` calls each id, level or colour.


def _hue(number: int) -> Colour:
    """Steps of the golden ratio keep neighbouring classes far apart in hue."""
    red, green, blue = (round(255 * c) for c in colorsys.hsv_to_rgb(number * 0.618 % 1, 0.8, 1))
    return red, green, blue


def _voc(number: int) -> Colour:
    """PASCAL VOC deals an id's bits out to red, green and blue, from their top bit down."""
    red, green, blue = (
        sum((number >> (3 * i + channel) & 1) << (7 - i) for i in range(3)) for channel in range(3)
    )
    return red, green, blue


PALETTE = [(0, 0, 0), *map(_hue, range(255))]
_KNOWN_PALETTES = [
    {colour(i): i for i in (*range(MOST_COLOURS), UNLABELLED)}
    for colour in (PALETTE.__getitem__, _voc)
]
_CURE = (
    f"A mask holds class ids, or at most {MOST_COLOURS} flat colours or grey levels. Paint on a "
    "layer of its own with a hard pencil, and save that layer alone as PNG."
)


def mask_picture(mask: Any) -> Image.Image:
    """Ids `(H, W)`, as a tensor or an array, for an index PNG. Its palette only shows them."""
    picture = Image.fromarray(torch.as_tensor(mask).byte().cpu().numpy())
    picture.putpalette([channel for colour in PALETTE for channel in colour])
    return picture


def find_legend(
    masks: Sequence[Entry],
    class_files: Sequence[Entry] = (),
    known: Legend | None = None,
    strokes: bool = False,
) -> Legend:
    """Decide what `masks` mean, and say so. `known` is how a model's own masks were read.

    Transparency is the background of masks that have no other, but unlabelled around `strokes`.
    """
    census = take_census(masks)
    if not census.counts:
        raise PolymorphError(f"No mask can be used{census.failure and ': ' + census.failure}.")
    names: Names = dict(enumerate(known.classes)) if known else _read_names(class_files)
    clear = census.transparent and not strokes and len(census.counts) > 1
    if clear := clear and _BLACK not in census.counts and 0 not in (census.ids() or ()):
        census.add_background()
    try:
        legend = (known and _alike(census, known)) or _decide(census, names)
    except ValueError as error:
        raise PolymorphError(
            f"The classes of the masks, such as {masks[0].name}, cannot be told: {error}"
        ) from None
    legend = replace(legend, transparent=dict(legend.colours).get(_BLACK, 0)) if clear else legend
    log.info(f"Classes in the masks: {_describe(legend, census)}.")
    return legend


def read_mask(content: bytes, legend: Legend) -> Image.Image:
    """A grey picture of class ids, with `UNLABELLED` where there is none."""
    mask = Mask.decode(content)
    if not legend.colours:
        ids = mask.colours[..., 0] if mask.indices is None else mask.indices
    else:
        ids = _nearest(mask, legend)
    return Image.fromarray(np.where(mask.opaque, ids, legend.transparent).astype(np.uint8))


def _nearest(mask: Mask, legend: Legend) -> np.ndarray:
    """A blurred pixel takes a class from around it, so no line of a third class joins two."""
    colours, ids = (np.array(each) for each in zip(*legend.colours, strict=True))
    pixels = mask.colours.astype(np.int16)
    nearest, least = np.zeros(pixels.shape[:2], np.uint8), np.full(pixels.shape[:2], 256, np.int16)
    for number, colour in enumerate(colours.astype(np.int16)):
        distance = np.abs(pixels - colour).max(axis=2)
        nearest[distance < least] = number
        least = np.minimum(least, distance)
    if len(colours) > 2 and least[mask.opaque].any():
        sure = (least <= 2 * NEAR) & ~blended(pixels, neighbours(pixels), NEAR)
        costs = np.abs(pixels[~sure][:, None] - colours).max(axis=2)
        for number in range(len(colours)):
            area = Image.fromarray(sure & (nearest == number)).convert("L")
            for reach in (3, 12, 48):
                absent = np.asarray(area.filter(ImageFilter.BoxBlur(reach)))[~sure] == 0
                costs[:, number] += 256 * absent
        nearest[~sure] = costs.argmin(axis=1)
    return np.asarray(ids[nearest])


def _decide(census: Census, names: Names) -> Legend:
    ids = census.ids()
    if ids is not None and census.indexed and ids != {0, 255}:
        return _as_ids(ids, names)
    if census.is_soft() and not (ids and not census.lossy and _all_named(ids, names)):
        return _by_colour(census.peaks(), names, NEAR)
    colours = sorted(census.counts, key=lambda colour: (sum(colour), colour))
    background = census.palette == {(0, _BLACK)} and 0 in names
    if len(colours) == 1 and census.transparent and not background:  # A cut-out.
        return replace(
            _by_colour([(0, 0, 0), (255,) * 3], names), colours=((colours[0], 1),), transparent=0
        )
    if ids is None or census.indexed:
        return _by_colour(colours, names)
    if ids == {0, 1, 255} and not census.one_beside_white and len(names) < 3:  # From two tools.
        binary = _by_colour([colours[0], colours[2]], names)
        return replace(binary, colours=(*binary.colours, (colours[1], 1)))
    return _by_colour(colours, names) if _are_levels(sorted(ids), names) else _as_ids(ids, names)


def _all_named(ids: set[int], names: Names) -> bool:
    return ids - {UNLABELLED} <= names.keys()


def _are_levels(values: Sequence[int], names: Names) -> bool:
    """Whether grey values were chosen to be seen, as 0, 128 and 255 are, and are not ids."""
    gaps = [b - a for a, b in pairwise(values)]
    if list(values) == [0, 255] or (names.keys() >= set(values) and _spread(names)):
        return True
    if names:
        fitting = len(names) == len(values) or min(gaps, default=0) >= 16
        return fitting and not _all_named(set(values), names)
    if min(gaps, default=0) < 16:
        return False
    if values[-1] != 255 or min(gaps) >= 48 or max(gaps) - min(gaps) <= 2:
        return True
    raise ValueError(
        f"{', '.join(map(str, values))} may be grey levels, or ids with 255 for unlabelled. "
        'Name the classes in a classes.json beside them, such as {"0": "background", "20": "tv"}.'
    )


def _spread(names: Names) -> bool:
    keys = sorted(key for key in names if isinstance(key, int))
    return min((b - a for a, b in pairwise(keys)), default=0) >= 16 and 255 in keys


def _as_ids(ids: set[int], names: Names) -> Legend:
    named = {key for key in names if isinstance(key, int)}
    count = max((named | ids) - {UNLABELLED}, default=0) + 1
    return Legend(tuple(names.get(i, f"class {i}") for i in range(count)))


def _by_colour(colours: Sequence[Colour], names: Names, within: int = 0) -> Legend:
    """Named colours keep their order, known palettes their ids, and others go from the darkest."""
    if not 2 <= len(colours) <= MOST_COLOURS:
        raise ValueError(f"they have {len(colours):,} clear colours. {_CURE}")
    if any(isinstance(key, tuple) for key in names) or _spread(names):
        listed = [key if isinstance(key, tuple) else (key, key, key) for key in names]
        if stray := [colour for colour in colours if not _among(colour, listed)]:
            raise ValueError(f"classes.json does not name {_shown(stray[0])}.")
        return Legend(tuple(names.values()), tuple((c, i) for i, c in enumerate(listed)))
    for palette in _KNOWN_PALETTES if any(len(set(colour)) > 1 for colour in colours) else ():
        matches = [
            (c, i) for c in colours for shown, i in palette.items() if _among(c, [shown], within)
        ]
        ids = {i for _, i in matches}
        if len(ids) == len(dict(matches)) == len(colours) and (not names or _all_named(ids, names)):
            return replace(_as_ids(ids, names), colours=tuple(matches))
    if names and len(names) != len(colours):
        raise ValueError(
            f"they have {len(colours)} colours ({', '.join(map(_shown, colours))}) for "
            f'{len(names)} classes. Name each in classes.json, such as {{"#ff0000": "hair"}}.'
        )
    colours = sorted(colours, key=lambda colour: (sum(colour), colour))
    classes = [names[key] for key in sorted(names)] or map(_shown, colours)
    return Legend(tuple(classes), tuple((colour, i) for i, colour in enumerate(colours)))


def _alike(census: Census, known: Legend) -> Legend | None:
    """The model's own legend, if these masks are in the form that its own were."""
    ids = census.ids()
    if not known.colours:
        named = ids is not None and all(i < len(known.classes) or i == UNLABELLED for i in ids)
        binary = len(known.classes) == 2 and ids in ({0, 255}, {255})
        return known if named and not binary and not census.lossy else None
    listed = [colour for colour, _ in known.colours]
    if census.is_soft():
        return known if all(_among(peak, listed) for peak in census.peaks()) else None
    small = ids is not None and any(0 < i < len(known.classes) for i in ids)
    exact = census.counts.keys() <= set(listed)
    return known if exact or (not small and all(_among(c, listed) for c in census.counts)) else None


def _among(colour: Colour, listed: Sequence[Colour], within: int = NEAR) -> bool:
    return bool(np.abs(np.subtract(listed, colour)).max(axis=1).min() <= within)


def _shown(colour: Colour) -> str:
    return f"level {colour[0]}" if len(set(colour)) == 1 else "#" + bytes(colour).hex()


def _describe(legend: Legend, census: Census) -> str:
    looks = {number: _shown(colour) for colour, number in reversed(legend.colours)}
    ids = sorted(looks or census.ids() or ())
    parts = []
    for number in ids:
        name = legend.classes[number] if number < len(legend.classes) else "unlabelled"
        look = looks.get(number, name)
        parts.append(f"{number} {name}" + f" ({look})" * (look != name))
    if census.transparent:
        parts.append(
            f"transparent is {'the background' if legend.transparent == 0 else 'unlabelled'}"
        )
    return ", ".join(parts)


def _read_names(files: Sequence[Entry]) -> Names:
    found = {file.name: _parse_names(file) for file in files}
    if len({repr(names) for names in found.values()}) > 1:
        raise PolymorphError(f"{' and '.join(found)} differ, but a dataset has one set of classes.")
    return next(iter(found.values()), {})


def _parse_names(file: Entry) -> Names:
    def key_of(text: str | int) -> int | Colour:
        if re.fullmatch(r"#[0-9a-fA-F]{6}", str(text)):
            red, green, blue = bytes.fromhex(str(text)[1:])
            return red, green, blue
        if not 0 <= int(text) <= 255:
            raise ValueError(f"{text} is not an id from 0 to 255")
        return int(text)

    try:
        names = json.loads(file.read())
        if not isinstance(names, list | dict) or not names:
            raise ValueError("it names no classes")
        if isinstance(names, dict) and all(isinstance(value, int) for value in names.values()):
            names = {number: name for name, number in names.items()}
        pairs = enumerate(names) if isinstance(names, list) else names.items()
        return {key_of(key): str(name) for key, name in pairs}
    except (ValueError, UnreadablePictureError) as error:
        raise PolymorphError(
            f'{file.file or file.name} must be like {{"0": "background", "1": "hair"}}: {error}'
        ) from error

"""Using a Sensorium: folders, content-by-style grids, and blends of two styles."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from polymorph.apps.folders import Inputs, translating
from polymorph.conditioning import maps
from polymorph.data.convert import Converter
from polymorph.errors import PolymorphError
from polymorph.images import sheets
from polymorph.images.pictures import Crop
from polymorph.models.sensorium import Sensorium
from polymorph.runtime import limits

SHEET_SIDE = 8
MAX_SIZE = 4096


def content_converter(
    model: Sensorium, size: int | None = None, crop: Crop | None = None
) -> Converter:
    """Keeps a picture's aspect, with its shorter side at `size`, unless the model wants faces."""
    size = size or model.resolution
    if not 2 * model.stride <= size <= MAX_SIZE:
        raise PolymorphError(f"This model draws at sizes from {2 * model.stride} to {MAX_SIZE} px.")
    return Converter(size, crop or ("face" if model.crop == "face" else "none"), model.conditioner)


def blend(styles: Tensor, steps: int) -> Tensor:
    """`steps` styles from the first of two `(2, style_dim)` to the second."""
    if len(styles) != 2 or steps < 2:
        raise PolymorphError(
            f"A blend takes 2 references and at least 2 steps, not {len(styles)} and {steps}."
        )
    limits.check("Steps of a blend", steps, limits.COLUMNS)
    return styles[:1].lerp(styles[1:], torch.linspace(0, 1, steps, device=styles.device)[:, None])


@torch.no_grad()
def style_grid(
    model: Sensorium,
    contents: Sequence[Inputs],
    styles: Tensor,
    references: Sequence[Tensor | None] = (),
) -> Image.Image:
    """A row for each content, with its conditioning and then its result in each style."""
    header = [None if each is None else sheets.to_picture(each) for each in references]
    rows: dict[str, Sequence[Image.Image | None]] = (
        {"style": [None, None, *header]} if header else {}
    )
    for inputs in contents:
        colours = maps.to_colours(inputs.planes, model.planes, model.resolution)
        for name, image, planes, shown in zip(
            inputs.names, inputs.images, inputs.planes, colours, strict=True
        ):
            results = [model(planes[None], style[None])[0] for style in styles]
            rows[f"{len(rows)}. {name}"] = [sheets.to_picture(x) for x in (image, shown, *results)]
    return sheets.grid(rows, ["content", "conditioning"])


@torch.no_grad()
def restyle_folder(
    model: Sensorium,
    src: str | Path,
    out: str | Path,
    to: Sequence[str],
    *,
    style: str | Path | None = None,
    seed: int = 0,
    blend_steps: int | None = None,
    size: int | None = None,
    crop: Crop | None = None,
    paste: bool = False,
) -> int:
    """Write `<domain>/<name>.png` for each domain in `to`, and return the number of pictures.

    `style` is a picture or a folder of them, which are taken in turn. Without it, `seed` picks a
    stored style. `sheet-<domain>.png` crosses the first contents with the first styles, or with
    `blend_steps` blends of two references, whose middle is then the style of the results.
    """
    for domain in to:
        model.index(domain)
    converter = content_converter(model, size, crop)
    with translating(src, style, out) as (contents, given, output):
        if blend_steps is not None:
            rows = 1 + min(SHEET_SIDE, len(contents))
            sheets.check_columns("Steps of a blend", blend_steps, rows, converter.size)
        output.claim(chain((f"sheet-{d}.png" for d in to), contents.results(to, converter.crop)))
        references: list[Tensor | None] = []
        if given is None:
            seeds = range(seed, seed + (2 if blend_steps else SHEET_SIDE))
            shown = {domain: model.stored_styles(domain, seeds) for domain in to}
            used = {domain: styles[:1] for domain, styles in shown.items()}
        else:
            read = list(given.references(model, max(SHEET_SIDE, len(contents))))
            used = {d: torch.cat([model.encode_style(r.images, d) for r in read]) for d in to}
            shown = {domain: styles[:SHEET_SIDE] for domain, styles in used.items()}
            references = [image for each in read for image in each.images][:SHEET_SIDE]
        if blend_steps is not None:
            shown = {domain: blend(styles, blend_steps) for domain, styles in shown.items()}
            used = {domain: styles.mean(dim=0, keepdim=True) for domain, styles in shown.items()}
            references[1:1] = [None] * (blend_steps - 2) if references else []

        count, first, write = 0, [], contents.writer(output, paste)
        batch_size = max(1, 2**18 // max(64, converter.size) ** 2)
        for inputs in contents.batches(converter, model, batch_size):
            turns = torch.arange(count, count + len(inputs.names))
            for domain in to:
                write(domain, inputs, model(inputs.planes, used[domain][turns % len(used[domain])]))
            if (room := SHEET_SIDE - count) > 0:
                first.append(
                    Inputs(inputs.names[:room], inputs.images[:room], inputs.planes[:room])
                )
            count += len(inputs.names)
    for domain in to:
        output.sheet(f"sheet-{domain}.png", style_grid(model, first, shown[domain], references))
    return count

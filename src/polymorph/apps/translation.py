"""Translating a folder with Polymorphic-GAN: invert each picture, and draw it in other domains."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from polymorph import sheets
from polymorph.apps.folders import check_apart, count_pictures, read_inputs, read_references
from polymorph.apps.inversion import Space, invert, reconstruct
from polymorph.apps.latents import Inverted, load_latents, pixel_hash, save_latents
from polymorph.data.convert import Converter
from polymorph.errors import PolymorphError
from polymorph.files import write_text
from polymorph.images import Crop
from polymorph.models.generator import Generator
from polymorph.tables import Table

SHEET_COLUMNS = 12


@dataclass(frozen=True)
class Translated:
    name: str
    domain: str  # The one that it was inverted in.
    error: float  # LPIPS between the picture and its reconstruction.


def mix_styles(gan: Generator, source: Tensor, style: Tensor, keep: int | None = None) -> Tensor:
    """The source's first `keep` styles (by default half), which hold its shape, then `style`'s."""
    keep = gan.num_ws // 2 if keep is None else keep
    if not 0 <= keep <= gan.num_ws:
        raise PolymorphError(f"This model has {gan.num_ws} styles, so cannot keep {keep}.")
    source = gan.styles(source)
    return torch.cat([source[:, :keep], gan.styles(style).expand_as(source)[:, keep:]], dim=1)


@torch.no_grad()
def translate_folder(
    gan: Generator,
    src: str | Path,
    out: str | Path,
    to: Sequence[str],
    *,
    source: str | None = None,
    style: str | Path | int | None = None,
    keep: int | None = None,
    steps: int | None = None,
    space: Space = "w",
    encoder: bool = True,
    crop: Crop | None = None,
    reuse: str | Path | None = None,
) -> list[Translated]:
    """Write `<domain>/<name>.png` for each domain in `to`, `latents.safetensors` and `errors.csv`.

    `sheet.png` shows input, reconstruction and results for the first pictures and the worst ones.
    `style` is a seed, or pictures of the target domain, which are taken in turn. `reuse` is an
    earlier latents file. The other options are those of `invert`.
    """
    out = Path(out)
    for domain in (*to, *([source] if source else ())):
        gan.index(domain)
    check_apart(src, out, to)
    crop = crop or ("centre" if gan.crop == "none" else gan.crop)
    converter, batch_size = Converter(gan.resolution, crop), min(16, gan.batch_size)
    if reuse and (steps is not None or space != "w" or not encoder):
        raise PolymorphError(
            "Saved latents are used as they are. To invert anew, leave out --latents."
        )
    latents = load_latents(gan, reuse) if reuse else {}
    inverted = partial(invert, gan, steps=steps, space=space, encoder=encoder)
    known = {p.pixels: (p.domain, ws) for p, ws in latents.items() if source in (None, p.domain)}

    styles: dict[str, Tensor] = {}
    if isinstance(style, int):
        styles = dict.fromkeys(to, gan.map(gan.latents([style])))
    elif style is not None:
        check_apart(style, out, to)
        references = list(read_references(style, gan, count_pictures(src), out))
        styles = {d: torch.cat([inverted(r.images, d).ws for r in references]) for d in to}

    results: list[Translated] = []
    sheet = _Sheet(to)
    try:
        for inputs in read_inputs(src, converter, gan.channels, batch_size, out):
            images, hashes = inputs.images.to(gan.device), list(map(pixel_hash, inputs.images))
            if new := [i for i, each in enumerate(hashes) if each not in known]:
                fresh = inverted(images[new], source)
                known |= {hashes[i]: (fresh.domains[j], fresh.ws[j]) for j, i in enumerate(new)}
            domains, ws = [known[h][0] for h in hashes], torch.stack([known[h][1] for h in hashes])
            inversion = reconstruct(gan, images, ws, domains)
            turns = torch.arange(len(results), len(results) + len(images))
            drawn = [
                gan.render(
                    mix_styles(gan, ws, styles[d][turns % len(styles[d])], keep) if styles else ws,
                    d,
                )
                for d in to
            ]
            for i, name in enumerate(inputs.names):
                latents[Inverted(name, domains[i], hashes[i])] = ws[i]
                for domain, batch in zip(to, drawn, strict=True):
                    sheets.save_result(sheets.to_picture(batch[i]), out / domain / f"{name}.png")
                results.append(Translated(name, domains[i], inversion.errors[i].item()))
                sheet.add(
                    results[-1], [images[i], inversion.reconstructions[i], *(x[i] for x in drawn)]
                )
    finally:
        if latents:  # Inverting is the slow part, so an interruption keeps what there is.
            save_latents(gan, latents, out / "latents.safetensors")

    rows = [[result.name, result.domain, f"{result.error:.4f}"] for result in results]
    write_text(out / "errors.csv", Table(["picture", "domain", "lpips"], rows, labels=2).csv())
    sheet.save(out / "sheet.png")
    return results


class _Sheet:
    """Keeps the first pictures, and of the rest those that were reconstructed worst."""

    def __init__(self, to: Sequence[str]) -> None:
        self.labels = ["input", "reconstruction", *(f"to {domain}" for domain in to)]
        self.columns: list[tuple[Translated, list[Tensor]]] = []

    def add(self, result: Translated, images: list[Tensor]) -> None:
        self.columns.append((result, images))
        if len(self.columns) > SHEET_COLUMNS:
            later = range(SHEET_COLUMNS // 2, len(self.columns))
            del self.columns[min(later, key=lambda i: self.columns[i][0].error)]

    def save(self, path: Path) -> None:
        rows = {
            label: [sheets.to_picture(images[i]) for _, images in self.columns]
            for i, label in enumerate(self.labels)
        }
        sheets.save(sheets.grid(rows, [f"LPIPS {r.error:.3f}" for r, _ in self.columns]), path)

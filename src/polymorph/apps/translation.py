"""Translating a folder with Polymorphic-GAN: invert each picture, and draw it in other domains."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from polymorph import sheets
from polymorph.apps.folders import Inputs, check_apart, read_inputs
from polymorph.apps.inversion import Inversion, Space, invert, reconstruct
from polymorph.apps.latents import Inverted, Latents, load_latents, pixel_hash, save_latents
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
    known = (
        {(p.pixels, source and p.domain): (p, ws) for p, ws in load_latents(gan, reuse).items()}
        if reuse
        else {}
    )

    def inverted(images: Tensor, domain: str | None) -> Inversion:
        return invert(gan, images, domain, steps=steps, space=space, encoder=encoder)

    def recalled(inputs: Inputs) -> Inversion:
        images = inputs.images.to(gan.device)
        found = [known.get((pixel_hash(image), source)) for image in images]
        ws = images.new_empty(len(images), gan.num_ws, gan.w_dim)
        domains = [""] * len(images)
        for i, pair in enumerate(found):
            if pair:
                domains[i], ws[i] = pair[0].domain, pair[1]
        if new := [i for i, pair in enumerate(found) if not pair]:
            fresh = inverted(images[new], source)
            for i, domain, latent in zip(new, fresh.domains, fresh.ws, strict=True):
                domains[i], ws[i] = domain, latent
        return reconstruct(gan, images, ws, domains)

    styles: dict[str, Tensor] = {}
    if isinstance(style, int):
        styles = dict.fromkeys(to, gan.map(gan.latents([style])))
    elif style is not None:
        check_apart(style, out, to)
        references = list(read_inputs(style, converter, gan.channels, batch_size, out))
        styles = {d: torch.cat([inverted(r.images, d).ws for r in references]) for d in to}

    results: list[Translated] = []
    latents: Latents = {}
    sheet = _Sheet(to)
    for inputs in read_inputs(src, converter, gan.channels, batch_size, out):
        inversion = recalled(inputs)
        turns = torch.arange(len(results), len(results) + len(inputs.names))
        drawn = []
        for domain in to:
            ws = inversion.ws
            if styles:
                ws = mix_styles(gan, ws, styles[domain][turns % len(styles[domain])], keep)
            drawn.append(gan.render(ws, domain))
        for i, name in enumerate(inputs.names):
            for domain, images in zip(to, drawn, strict=True):
                sheets.save(sheets.to_picture(images[i]), out / domain / f"{name}.png")
            results.append(Translated(name, inversion.domains[i], inversion.errors[i].item()))
            latents[Inverted(name, inversion.domains[i], pixel_hash(inputs.images[i]))] = (
                inversion.ws[i]
            )
            sheet.add(
                results[-1],
                [inputs.images[i], inversion.reconstructions[i], *(x[i] for x in drawn)],
            )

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

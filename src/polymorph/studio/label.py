"""The Label tab: paint a few parent samples, and watch the masks appear in every domain."""

import shlex
import shutil
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import gradio as gr
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from polymorph.apps import labellers, masks
from polymorph.apps.outputs import Output
from polymorph.checkpoints.earlier import latent_space
from polymorph.data.masks import PALETTE, mask_picture
from polymorph.images import sheets
from polymorph.images.reading import UNLABELLED
from polymorph.models.generator import Generator
from polymorph.studio.widgets import politely, recipe, result

CANVAS = 384
BRUSHES = [(128, 128, 128), *PALETTE[1:6]]  # Black strokes would not show on many samples.
SHOWN_SEEDS = range(8)

Painted = dict[int, Tensor]  # Class ids by seed.


def strokes_to_ids(layer: Image.Image, size: int) -> Tensor:
    """Each pixel of the sample takes the nearest brush colour at its centre, if painted there."""
    pixels = np.asarray(layer.convert("RGBA").resize((size, size), Image.Resampling.NEAREST))
    ids = np.abs(pixels[:, :, None, :3].astype(int) - np.array(BRUSHES)).sum(axis=3).argmin(axis=2)
    return torch.from_numpy(np.where(pixels[..., 3] > 127, ids, UNLABELLED).astype(np.uint8))


def canvas(gan: Generator, seed: int, painted: Painted) -> dict[str, Any]:
    """The parent's sample, under what has been painted on it."""
    sample = sheets.to_picture(gan.sample([seed]).images[gan.domains[0]][0])
    background = sheets.enlarge(sample, CANVAS).convert("RGBA")
    layer = Image.new("RGBA", background.size)
    if seed in painted:
        strokes = Image.fromarray(painted[seed].numpy())
        strokes.putpalette([channel for colour in BRUSHES for channel in colour])
        strokes = strokes.convert("RGBA")
        strokes.putalpha(Image.fromarray((painted[seed] != UNLABELLED).numpy()))
        layer = sheets.enlarge(strokes, CANVAS)
    return {"background": background, "layers": [layer], "composite": None}


def spread(gan: Generator, painted: Painted, results: Path) -> tuple[Image.Image, str]:
    """The masks in every domain, and a zip of the painted ones for `polymorph masks`."""
    labeller = labellers.from_painted(gan, painted)
    labelled = masks.label(gan, labeller, gan.sample(SHOWN_SEEDS).w)
    folder = Path(mkdtemp(dir=results)) / "painted"
    output, space = Output("masks", folder), latent_space(gan)
    for seed, mask in painted.items():
        output.picture(f"{seed}.png", mask_picture(mask), latent_space=space, truncation=1.0)
    return labelled.grid(), shutil.make_archive(str(folder), "zip", folder)


def build(tab: gr.Tab, gan: Generator, name: str, results: Path) -> None:
    painted = gr.State({})
    colours = ["#" + bytes(colour).hex() for colour in BRUSHES]
    with gr.Row():
        with gr.Column(scale=2):
            gr.Markdown(
                "Paint the background grey and each part in a colour. A few strokes are enough."
            )
            editor = gr.ImageEditor(
                type="pil",
                format="png",
                sources=(),
                transforms=(),
                layers=False,
                show_label=False,
                buttons=[],
                height=CANVAS + 120,
                brush=gr.Brush(20, list(colours), colours[1], "fixed"),
                elem_id="canvas",
            )
            with gr.Row(equal_height=True):
                seed = gr.Number(0, label="Sample to paint", precision=0, minimum=0)
                learn = gr.Button("Learn from my strokes", variant="primary")
        with gr.Column(scale=3):
            shown = result("Masks in every domain", "masks")
            archive = gr.File(label="Your painted masks", interactive=False)
            command = recipe("label-recipe")

    def show(seed: int | None, painted: Painted) -> dict[str, Any]:
        return canvas(gan, int(seed or 0), painted)

    def remember(drawing: dict[str, Any] | None, seed: int | None, painted: Painted) -> Painted:
        if not drawing or not drawing["layers"]:
            return painted
        updated = painted | {int(seed or 0): strokes_to_ids(drawing["layers"][0], gan.resolution)}
        return {s: ids for s, ids in updated.items() if (ids != UNLABELLED).any()}

    @politely
    def run(
        drawing: dict[str, Any] | None,
        seed: int | None,
        painted: Painted,
        progress: gr.Progress = gr.Progress(track_tqdm=True),  # noqa: B008
    ) -> tuple[Painted, Image.Image, str, str]:
        progress(0, "Learning")
        painted = remember(drawing, seed, painted)
        line = shlex.join(["polymorph", "masks", name, "out", "--painted", "painted.zip"])
        return painted, *spread(gan, painted, results), line

    on_canvas = gr.State(0)  # The seed that the strokes belong to, which lags the number box.

    def turn(
        drawing: dict[str, Any] | None, old: int, new: int | None, painted: Painted
    ) -> tuple[Any, ...]:
        painted = remember(drawing, old, painted)
        return show(new, painted), int(new or 0), painted

    gr.on(
        [tab.select, seed.change],
        turn,
        [editor, on_canvas, seed, painted],
        [editor, on_canvas, painted],
        show_progress="hidden",
    )
    learn.click(
        run,
        [editor, on_canvas, painted],
        [painted, shown, archive, command],
        show_progress_on=shown,
    )

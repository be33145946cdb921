"""The Explore tab: one scene in every domain, its morph maps, and edits."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import gradio as gr
import torch
from PIL import Image

from polymorph.apps import edits
from polymorph.apps.interpolation import between
from polymorph.apps.morphing import Reshape, reshaped
from polymorph.checkpoints.earlier import latent_space
from polymorph.errors import PolymorphError
from polymorph.images import sheets
from polymorph.models.generator import Generator
from polymorph.runtime.progress import log
from polymorph.studio.widgets import politely, recipe, result

SLIDERS = 3
OWN, NONE = "(its own)", "(none)"


@dataclass(frozen=True)
class View:
    """The controls' values."""

    seed: int | None
    truncation: float
    shape: str
    source: str
    target: str
    t: float
    layers: str
    saved: str
    saved_strength: float
    strengths: tuple[float, ...]

    @staticmethod
    def of(*values: Any) -> "View":
        return View(*values[:-SLIDERS], values[-SLIDERS:])  # type: ignore[call-arg]


class Explorer:
    def __init__(self, gan: Generator, name: str, directions: Path) -> None:
        self.gan, self.name, self.file = gan, name, directions
        try:
            edits.load_directions(gan, directions)
        except PolymorphError as error:
            self.file = directions.with_stem(f"{directions.stem}-{latent_space(gan)[:8]}")
            log.warning(f"{error} This model's edits go into {self.file}.")
        half = gan.num_ws // 2
        self.layers = {
            "shape": range(half),
            "colour": range(half, gan.num_ws),
            "all": range(gan.num_ws),
        }
        self.found = cache(lambda layers: edits.find_directions(gan, self.layers[layers], SLIDERS))

    @torch.no_grad()
    def draw(self, view: View) -> tuple[Image.Image, Image.Image, str]:
        """The domains side by side, the blend of two, and the Python that makes both."""
        gan, seed = self.gan, int(view.seed or 0)
        w = gan.map(gan.latents([seed]), view.truncation)
        lines = [
            "import polymorph; from polymorph.apps import edits, interpolation",
            f"gan = polymorph.load({self.name!r})",
            f"w = gan.map(gan.latents([{seed}]), truncation={view.truncation})",
        ]
        for i, strength in enumerate(view.strengths):
            if strength:
                w = self.found(view.layers)[i].apply(gan, w, strength)
                found = f"edits.find_directions(gan, {self.layers[view.layers]})[{i}]"
                lines.append(f"w = {found}.apply(gan, w, {strength})")
        if view.saved_strength and (saved := edits.load_directions(gan, self.file).get(view.saved)):
            w = saved.apply(gan, w, view.saved_strength)
            loaded = f"edits.load_directions(gan, {str(self.file)!r})[{view.saved!r}]"
            lines.append(f"w = {loaded}.apply(gan, w, {view.saved_strength})")

        shape = view.shape if view.shape in gan.domains else None
        samples = reshaped(gan, w, Reshape(shape))
        blend = between(gan, w, view.source, view.target, view.t)
        lines += [
            f"samples = gan(w, morph_from={shape!r})",
            f"blend = interpolation.between(gan, w, {view.source!r}, {view.target!r}, {view.t})",
        ]
        images = [samples.images[domain][0] for domain in gan.domains]
        rows = {
            "picture": [sheets.enlarge(sheets.to_picture(image), 192) for image in images],
            "morph map": [
                sheets.morph_picture(x, samples.morphs[d][0])
                for x, d in zip(images, gan.domains, strict=True)
            ],
        }
        return (
            sheets.grid(rows, gan.domains),
            sheets.enlarge(sheets.to_picture(blend[0]), 192),
            "\n".join(lines),
        )

    def save(self, name: str, view: View) -> list[str]:
        """Keep the sliders' sum as one named direction, and return all the names."""
        if not any(view.strengths):
            raise PolymorphError("Move an edit slider first.")
        found = self.found(view.layers)
        vector = (
            torch.tensor(view.strengths[: len(found)]).double()
            @ torch.tensor([d.vector for d in found]).double()
        )
        edits.save_direction(
            self.gan, self.file, name, edits.Direction(tuple(vector.tolist()), found[0].layers)
        )
        return self.saved_names()

    def saved_names(self) -> list[str]:
        return [NONE, *edits.load_directions(self.gan, self.file)]


def build(page: gr.Blocks, explorer: Explorer) -> None:
    domains = list(explorer.gan.domains)
    with gr.Row():
        with gr.Column(scale=2):
            with gr.Row():
                seed = gr.Number(0, label="Seed", precision=0, minimum=0)
                shape = gr.Dropdown([OWN, *domains], label="Shape from")
            truncation = gr.Slider(0, 1.2, 1, step=0.05, label="Truncation")
            layers = gr.Radio(list(explorer.layers), value="shape", label="Edits change")
            strengths = [
                gr.Slider(-3, 3, 0, step=0.1, label=f"Edit {i + 1}") for i in range(SLIDERS)
            ]
            with gr.Row(equal_height=True):
                name = gr.Textbox(label="Name this edit", max_length=80)
                save = gr.Button("Save edit")
            with gr.Row():
                saved = gr.Dropdown(explorer.saved_names(), label="Saved edit")
                saved_strength = gr.Slider(-2, 2, 0, step=0.1, label="Saved edit's strength")
        with gr.Column(scale=3):
            scene = result("Every domain", "scene")
            with gr.Row():
                with gr.Column():
                    with gr.Row():
                        source = gr.Dropdown(domains, label="From", min_width=80)
                        target = gr.Dropdown(domains, value=domains[-1], label="To", min_width=80)
                    t = gr.Slider(0, 1, 0.5, step=0.05, label="Between domains")
                blend = result("Blend", "blend")
            python = recipe("explore-recipe")

    controls: list[Any] = [
        seed,
        truncation,
        shape,
        source,
        target,
        t,
        layers,
        saved,
        saved_strength,
        *strengths,
    ]

    @politely
    def draw(*values: Any) -> tuple[Image.Image, Image.Image, str]:
        return explorer.draw(View.of(*values))

    @politely
    def keep(name: str, *values: Any) -> list[Any]:
        """The saved edit takes over from the sliders, so the picture stays as it is."""
        names = explorer.save(name, View.of(*values))
        return [gr.Dropdown(choices=names, value=name), 1, *[0] * SLIDERS]

    # Without the queue a slider answers in one round trip, and the last position always wins.
    quickly: dict[str, Any] = {
        "queue": False,
        "show_progress": "hidden",
        "trigger_mode": "always_last",
    }
    gr.on(
        [page.load, *(c.change for c in controls)],
        draw,
        controls,
        [scene, blend, python],
        **quickly,
    )
    save.click(keep, [name, *controls], [saved, saved_strength, *strengths])
    page.load(
        lambda: gr.Dropdown(choices=explorer.saved_names()), None, saved, show_progress="hidden"
    )

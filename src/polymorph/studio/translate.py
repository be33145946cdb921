"""The Translate tab: drop in a picture, and see it in other domains."""

import shlex
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import gradio as gr

from polymorph.apps.restyling import restyle_folder
from polymorph.apps.translation import translate_folder
from polymorph.checkpoints.model_file import Model
from polymorph.images.pictures import Crop, naming, read_picture
from polymorph.models.sensorium import Sensorium
from polymorph.studio.widgets import politely, recipe, result

FIND = "(find out)"


def _checked(upload: str) -> Path:
    """One readable picture, and never an archive, under its own name."""
    path = Path(upload)
    with naming(path.name):
        read_picture(path)
    return path


def translate(
    model: Model,
    name: str,
    results: Path,
    upload: str,
    reference: str | None,
    domain: str,
    face: bool,
) -> tuple[str, list[str], str]:
    """The sheet, the files and the command. `domain` is a Sensorium's target, else the source."""
    picture, out = _checked(upload), Path(mkdtemp(dir=results))
    crop: Crop | None = "face" if face else "centre" if model.crop == "face" else None
    words = ["polymorph", "translate", name, f"./{picture.name}", "out"]
    words += ["--align=face" if face else "--crop=centre"] if crop else []
    if isinstance(model, Sensorium):
        style = _checked(reference) if reference else None
        restyle_folder(model, picture, out, [domain], style=style, crop=crop)
        words += [f"--to={domain}", *([f"--style={style.name}"] if style else [])]
        sheet = out / f"sheet-{domain}.png"
    else:
        source = domain if domain in model.domains else None
        translate_folder(model, picture, out, model.domains, source=source, crop=crop)
        words += [f"--from={source}"] if source else []
        sheet = out / "sheet.png"
    files = [
        f.rename(out / f"{f.parent.name[:40]}-{f.name[-80:]}") for f in sorted(out.glob("*/*.png"))
    ]
    return str(sheet), list(map(str, files)), shlex.join(words)


def build(model: Model, name: str, results: Path) -> None:
    restyles = isinstance(model, Sensorium)
    with gr.Row():
        with gr.Column(scale=2):
            # Files, not images: Gradio would decode those itself, unlike every other command.
            upload = gr.File(label="Picture", elem_id="picture", height=160)
            reference = gr.File(
                label="Reference for the style", elem_id="reference", height=160, visible=restyles
            )
            choices = list(model.domains) if restyles else [FIND, *model.domains]
            domain = gr.Dropdown(choices, label="Translate to" if restyles else "The picture is of")
            face = gr.Checkbox(model.crop == "face", label="Crop each face as FFHQ does")
        with gr.Column(scale=3):
            sheet = result("Result", "translation")
            files = gr.File(label="At the model's size", file_count="multiple", interactive=False)
            command = recipe("translate-recipe")

    @politely
    def run(
        upload: str | None,
        reference: str | None,
        domain: str,
        face: bool,
        progress: gr.Progress = gr.Progress(track_tqdm=True),  # noqa: B008
    ) -> tuple[Any, Any, str]:
        if not upload:
            return None, None, ""
        progress(0, "Translating")
        return translate(model, name, results, upload, reference, domain, face)

    controls: list[Any] = [upload, reference, domain, face]
    gr.on(
        [c.change for c in controls], run, controls, [sheet, files, command], show_progress_on=sheet
    )

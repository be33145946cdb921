"""A model with its card, in a folder or on the Hugging Face Hub. No real picture goes with it."""

import shlex
from http import HTTPStatus
from pathlib import Path
from tempfile import TemporaryDirectory

import huggingface_hub
from huggingface_hub.errors import HfHubHTTPError
from PIL import Image

from polymorph.apps.outputs import Output
from polymorph.apps.tables import Table
from polymorph.checkpoints.locate import MODEL_FILE, locate
from polymorph.checkpoints.model_file import ModelFile
from polymorph.errors import PolymorphError
from polymorph.evaluation.report import Report
from polymorph.evaluation.subject import data_of, run_of
from polymorph.evaluation.testing import REPORT
from polymorph.images import sheets
from polymorph.models.generator import Generator
from polymorph.runtime.files import sha256

CARD, GRID, LIBRARY = "README.md", "grid.png", "polymorph"


def write_folder(
    name: str | Path,
    out: Path,
    address: str | None = None,
    discriminators: bool = False,
    half: bool = False,
) -> None:
    """The model, its grid, its last `test`, and a card that loads it from `address`."""
    output = Output("export", out)
    output.claim([MODEL_FILE, CARD, GRID, REPORT])
    file = ModelFile.read(locate(name), discriminators)
    grid, report = _grid(name, file), _report(name)
    file.save(out / MODEL_FILE, half)
    if grid:
        output.sheet(GRID, grid)
    if report:
        report.save(out / REPORT)
    output.text(CARD, _card(file, address or out.resolve().name, bool(grid), report))


def publish(
    name: str | Path,
    address: str,
    public: bool = False,
    discriminators: bool = False,
    half: bool = False,
) -> str:
    """Upload `write_folder` to `hf://owner/name`, and return its page."""
    repository, api = address.removeprefix("hf://").rstrip("/"), huggingface_hub.HfApi()
    if repository.count("/") != 1 or "@" in repository:
        raise PolymorphError(f"Publish to hf://owner/name, not to {address}.")
    with TemporaryDirectory() as folder:
        write_folder(name, Path(folder), f"hf://{repository}", discriminators, half)
        try:
            _create(api, repository, public)
            api.upload_folder(
                repo_id=repository, folder_path=folder, delete_patterns=[GRID, REPORT]
            )
        except PolymorphError:
            raise
        except Exception as error:  # Its HTTP library, and so its errors, differ by version.
            reason = " ".join(str(error).split())[:300]
            raise PolymorphError(
                f"Could not publish to {address}: {reason} To log in, run: hf auth login"
            ) from error
    return f"{api.endpoint}/{repository}"


def _create(api: huggingface_hub.HfApi, repository: str, public: bool) -> None:
    """One that exists must be as visible as was asked, and empty or of a model of ours."""
    try:
        api.create_repo(repository, private=not public)
    except HfHubHTTPError as error:
        if error.response.status_code != HTTPStatus.CONFLICT:
            raise
        found = api.model_info(repository)
        if bool(found.private) == public:
            now, cure = ("private", "Leave out") if public else ("public", "Add")
            raise PolymorphError(
                f"hf://{repository} is {now}. {cure} --public to use it."
            ) from None
        files = {each.rfilename for each in found.siblings or ()} - {".gitattributes"}
        if files and found.library_name != LIBRARY:
            raise PolymorphError(f"hf://{repository} holds other work. Choose another.") from None


def _report(name: str | Path) -> Report | None:
    """The run's last, if it is of these weights."""
    run = run_of(name)
    report = Report.read(run / REPORT) if run and (run / REPORT).is_file() else None
    return report if report and report.model_hash == sha256(locate(name)) else None


def _grid(name: str | Path, file: ModelFile) -> Image.Image | None:
    """A Sensorium's results would show the user's own pictures, unless those are built in."""
    model = file.model
    if isinstance(model, Generator):
        return model.sample(range(8)).grid()
    if not file.origin:
        return None
    pictures = data_of(name).val(model.domains[0])
    contents = pictures.images(range(min(8, len(pictures))))
    return sheets.grid({domain: model.translate(contents, to=domain) for domain in model.domains})


def _card(file: ModelFile, address: str, grid: bool, report: Report | None) -> str:
    model, last = file.model, file.model.domains[-1]
    if isinstance(model, Generator):
        title, task = "Polymorphic-GAN", "unconditional-image-generation"
        use, command = "model.sample(range(8)).grid()", ["sample", address, "samples"]
    else:
        title, task = "Sensorium", "image-to-image"
        use = f"model.translate(images, to={last!r})"
        command = ["translate", address, "pictures", "out", f"--to={last}"]
    facts = [["Domains", ", ".join(model.domains)], ["Size", f"{model.resolution} px"]]
    parts = [
        f"---\nlibrary_name: {LIBRARY}\npipeline_tag: {task}\n---",
        f"# A {title}, trained with Polymorph",
        *([f"![Its results in every domain]({GRID})"] if grid else ()),
        Table(["", ""], facts, labels=2).markdown(),
        f"```python\nimport polymorph\n\nmodel = polymorph.load({address!r})\n{use}\n```",
        f"```sh\n{shlex.join(['polymorph', *command])}\n```",
    ]
    if report:
        parts += ["## Test", report.table().markdown(), report.method()]
    return "\n\n".join(parts) + "\n"

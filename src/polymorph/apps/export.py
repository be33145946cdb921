"""A model to pass on, as safetensors or ONNX."""

import logging
import warnings
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from polymorph.apps.outputs import Output
from polymorph.checkpoints.locate import load_generator, locate
from polymorph.checkpoints.model_file import ModelFile
from polymorph.errors import PolymorphError, missing_extra
from polymorph.models.generator import Generator


def export(
    name: str | Path, out: str | Path, discriminators: bool = False, half: bool = False
) -> None:
    """Write the model in the format that the extension of `out` names."""
    out = Path(out)
    check_new(out, (".safetensors", ".onnx"))
    if out.suffix.lower() == ".onnx":
        if discriminators or half:
            raise PolymorphError("--discriminators and --half are for .safetensors files.")
        export_onnx(load_generator(name), out)
    else:
        ModelFile.read(locate(name), discriminators).save(out, half)


def check_new(out: Path, suffixes: tuple[str, ...]) -> None:
    if out.suffix.lower() not in suffixes:
        raise PolymorphError(f"{out} must end in {' or '.join(suffixes)}.")
    Output("export").claim([out])


class _AllDomains(nn.Module):
    def __init__(self, gan: Generator) -> None:
        super().__init__()
        self.gan = gan

    def forward(self, z: Tensor) -> tuple[Tensor, ...]:
        samples = self.gan(self.gan.map(z))
        return (*samples.images.values(), *samples.morphs.values())


def export_onnx(gan: Generator, out: Path) -> None:
    """A graph from `z` `(B, z_dim)` to `image_<domain>` and then `morph_<domain>`, for any B."""
    if find_spec("onnxscript") is None:
        raise missing_extra("ONNX export", "onnx")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _AllDomains(gan).eval(),
            (gan.latents(range(3)),),
            input_names=["z"],
            output_names=[
                f"{kind}_{domain}" for kind in ("image", "morph") for domain in gan.domains
            ],
            dynamic_shapes=({0: "batch"},),
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # Stack traces, with the paths of the exporting machine.
    with Output("export").file(out) as partial:
        partial.write_bytes(program.model_proto.SerializeToString())

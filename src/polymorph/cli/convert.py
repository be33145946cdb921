"""`polymorph import` and `polymorph export`."""

from collections.abc import Sequence
from pathlib import Path

from polymorph.cli.parsing import Parser, above_zero, say


def run_import(argv: Sequence[str]) -> None:
    parser = Parser("import")
    parser.add_argument("file", help="a file that holds NVIDIA's or rosinality's StyleGAN2")
    parser.add_argument("out", type=Path, help="the .safetensors file to write")
    parser.add_argument(
        "--domain", default="parent", help="the name of what it draws, such as human"
    )
    parser.add_argument(
        "--align", choices=("face",), help="its data was FFHQ's crop, so crop pictures alike"
    )
    parser.add_argument(
        "--lr-mlp", type=above_zero, help="the mapping network's relative rate, if it is not found"
    )
    args = parser.read(argv)

    from polymorph.apps.export import check_new
    from polymorph.checkpoints.foreign import import_stylegan2

    check_new(args.out, (".safetensors",))
    file = import_stylegan2(args.file, args.domain, args.lr_mlp)
    file.model.crop = args.align or "centre"
    file.save(args.out)
    say(
        f"Wrote {args.out}: {args.domain}, {file.model.resolution} px, "
        f"{file.model.channels} channels, "
        + ("with its discriminator." if file.discriminators else "with no discriminator.")
    )


def run_export(argv: Sequence[str]) -> None:
    parser = Parser("export")
    parser.add_argument(
        "model", help="a run folder, a model file, a shipped model or hf://owner/name"
    )
    parser.add_argument("out", type=Path, help="a .safetensors or .onnx file")
    parser.add_argument("--discriminators", action="store_true", help="keep them, to train on")
    parser.add_argument("--half", action="store_true", help="store the weights in 16 bits")
    args = parser.read(argv)

    from polymorph.apps.export import export

    export(args.model, args.out, args.discriminators, args.half)
    say(f"Wrote {args.out} ({args.out.stat().st_size / 1e6:.1f} MB).")

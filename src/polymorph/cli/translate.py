"""`polymorph translate`, for both models."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from polymorph.cli.parsing import Parser, announce_device, count, positive, say
from polymorph.errors import PolymorphError


def run_translate(argv: Sequence[str]) -> None:
    parser = Parser("translate")
    parser.add_model()
    add = parser.add_argument
    add("src", help="a picture, or a folder or zip of them")
    add("out", type=Path, help="the folder for <domain>/<name>.png")
    add("--to", action="append", metavar="DOMAIN", help="may be given several times (default: all)")
    add("--from", dest="source", metavar="DOMAIN", help="default: found for each picture")
    add("--style", metavar="IMAGE_OR_FOLDER", help="references in the target domain, taken in turn")
    add("--seed", type=count, help="take the style from this seed instead")
    add(
        "--align",
        choices=("face",),
        help="crop every face as FFHQ does (default: as the model's data)",
    )
    add("--crop", choices=("centre", "pad"), help="how pictures are made square")

    add = parser.add_argument_group("Polymorphic-GAN").add_argument
    gan_options = [
        add(
            "--keep", type=count, help="with --style or --seed: coarse styles kept (default: half)"
        ),
        add(
            "--steps",
            type=count,
            help="of optimisation (250; 3 after an encoder; 0 in a layout core)",
        ),
        add("--space", choices=("w", "w+"), help="w+ reconstructs better and translates worse"),
        add("--no-encoder", action="store_true", default=None, help="start from the mean w"),
        add("--latents", metavar="FILE", help="reuse an earlier OUT/latents.safetensors"),
    ]
    add = parser.add_argument_group("Sensorium").add_argument
    sensorium_options = [
        add("--size", type=positive, help="the results' shorter side (default: the model's size)"),
        add("--blend", type=positive, metavar="STEPS", help="blend the two pictures in --style"),
    ]
    args = parser.read(argv)
    if args.style and args.seed is not None:
        parser.error("give --style or --seed, not both")

    from polymorph.apps.restyling import restyle_folder
    from polymorph.apps.translation import translate_folder
    from polymorph.checkpoints.locate import load
    from polymorph.models.sensorium import Sensorium
    from polymorph.runtime.hardware import out_of_memory

    model = load(args.model, announce_device(args.device))
    to, crop = list(dict.fromkeys(args.to or model.domains)), args.align or args.crop
    if isinstance(model, Sensorium):
        _refuse(gan_options, args, "Polymorphic-GAN")
        model.index(args.source or to[0])
        with out_of_memory("a smaller --size"):
            done = restyle_folder(
                model,
                args.src,
                args.out,
                to,
                style=args.style,
                seed=args.seed or 0,
                blend_steps=args.blend,
                size=args.size,
                crop=crop,
            )
        say(f"Translated {done:,} pictures. Open {args.out / f'sheet-{to[0]}.png'}.")
        return
    _refuse(sensorium_options, args, "Sensorium")
    results = translate_folder(
        model,
        args.src,
        args.out,
        to,
        source=args.source,
        style=args.style or args.seed,
        keep=args.keep,
        steps=args.steps,
        space=args.space or "w",
        encoder=not args.no_encoder,
        crop=crop,
        reuse=args.latents,
    )
    worst = max(results, key=lambda result: result.error)
    found = [result.domain for result in results]
    say(
        f"Translated {len(results):,} pictures: "
        f"{', '.join(f'{found.count(d):,} from {d}' for d in dict.fromkeys(found))}.\n"
        f"Reconstruction error (LPIPS): median {median(r.error for r in results):.3f}, "
        f"worst {worst.error:.3f} ({worst.name}). Open {args.out / 'sheet.png'}."
    )


def _refuse(options: Sequence[argparse.Action], args: argparse.Namespace, kind: str) -> None:
    for option in options:
        if getattr(args, option.dest) is not None:
            raise PolymorphError(
                f"{option.option_strings[0]} is for a {kind}, which {args.model} is not."
            )

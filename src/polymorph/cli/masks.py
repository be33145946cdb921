"""`polymorph masks`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name

from polymorph.cli.parsing import Parser, announce_device, nudges, say
from polymorph.errors import PolymorphError


def run_masks(argv: Sequence[str]) -> None:
    parser = Parser("masks")
    parser.add_model()
    add = parser.add_argument
    add("out", type=Path, help="the folder for <domain>/images/, <domain>/masks/ and classes.json")
    add("--segmenter", metavar="NAME", help="a Hugging Face model, or your own module:function")
    add(
        "--labelled",
        metavar="FOLDER",
        help="real pictures of the parent domain, in images/ and masks/",
    )
    add("--painted", metavar="FOLDER", help="masks <seed>.png of parent samples")
    add("--painted-on", metavar="FOLDER", help="those samples, as polymorph sample wrote them")
    parser.add_seeds("0-999")
    parser.add_nudges()
    add("--seed", type=int, default=0, help="for training on --labelled or --painted")
    args = parser.read(argv)
    if sum(map(bool, (args.segmenter, args.labelled, args.painted))) != 1:
        parser.error("give one of --segmenter, --labelled and --painted")
    if args.painted_on and not args.painted:
        parser.error("--painted-on goes with --painted")

    from polymorph.apps import labellers, masks, painted
    from polymorph.checkpoints.locate import load_generator

    moves = nudges(args.nudge)
    gan = load_generator(args.model, announce_device(args.device))
    masks.claim_masks(gan, args.out, args.seeds)
    if args.painted:
        ids, classes = painted.read_painted(args.painted, gan.resolution)
        gan, truncation = painted.painted_on(gan, args.painted, args.painted_on)
        if truncation is None:
            truncation = painted.find_truncation(gan, ids, args.truncation)
        labeller = labellers.from_painted(gan, ids, classes, truncation, seed=args.seed)
    elif args.labelled:
        labeller = labellers.from_labelled(gan, args.labelled, seed=args.seed)
    elif ":" in args.segmenter and not Path(args.segmenter).exists():
        sys.path.append(str(Path.cwd()))
        try:
            function = resolve_name(args.segmenter)
        except (ImportError, AttributeError, ValueError) as error:
            raise PolymorphError(
                f"The segmenter {args.segmenter} cannot be found: {error}."
            ) from error
        labeller = labellers.from_segmenter(function, getattr(function, "classes", ()))
    else:
        labeller = labellers.from_segmenter(args.segmenter, device=str(gan.device))
    grid = masks.write_masks(gan, labeller, args.out, args.seeds, args.truncation, moves)
    say(f"Wrote {len(args.seeds):,} images with masks in each domain. Open {grid}.")

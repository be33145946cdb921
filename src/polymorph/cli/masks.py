"""`polymorph masks`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from polymorph.cli.parsing import Parser, announce_device, finite, nudges, say
from polymorph.errors import PolymorphError


def run_masks(argv: Sequence[str]) -> None:
    parser = Parser("masks")
    parser.add_model()
    add = parser.add_argument
    add("out", type=Path, help="the folder for each domain's dataset")
    add("--segmenter", metavar="NAME", help="a Hugging Face model, or your own module:function")
    add("--labelled", metavar="FOLDER", help="real pictures in images/, with masks in masks/")
    add("--painted", metavar="FOLDER", help="masks <seed>.png of samples")
    add("--points", metavar="FILE", help="named keypoints on samples, as JSON")
    add("--painted-on", metavar="FOLDER", help="those samples, as polymorph sample wrote them")
    add("--from", dest="source", metavar="DOMAIN", help="what they label (default: the parent)")
    add("--format", choices=("png", "coco", "yolo"), default="png")
    add("--val", type=finite, default=0.1, help="the share for validation (default: 0.1)")
    add("--skip-doubtful", action="store_true", help="leave out samples with doubtful labels")
    parser.add_seeds("0-999")
    parser.add_nudges()
    add("--seed", type=int, default=0, help="for training on --labelled, --painted or --points")
    args = parser.read(argv)
    given = sum(map(bool, (args.segmenter, args.labelled, args.painted)))
    if given > 1 or not (given or args.points):
        parser.error("give one of --segmenter, --labelled and --painted, or --points, or both")
    if args.painted_on and not (args.painted or args.points):
        parser.error("--painted-on goes with --painted or --points")

    from polymorph.apps import keypoints, labellers, masks, painted
    from polymorph.checkpoints.locate import load_generator

    moves = nudges(args.nudge)
    gan = load_generator(args.model, announce_device(args.device))
    source = args.source or gan.domains[0]
    gan.index(source)
    masks.claim_masks(gan, args.out, args.seeds, args.format, args.val)
    marks = keypoints.read_points(args.points, gan.resolution) if args.points else None
    labeller, truncation = None, args.truncation
    if args.painted:
        ids, classes = painted.read_by_domain(args.painted, gan.resolution, gan.domains, source)
        source = args.source or painted.starting_domain(args.painted, ids)
        if source not in ids:
            raise PolymorphError(f"{args.painted} has masks of {', '.join(ids)}, not of {source}.")
        own = ids.pop(source)
        gan, truncation = painted.painted_on(gan, args.painted, args.painted_on, source)
        if truncation is None:
            truncation = painted.find_truncation(gan, own, args.truncation, source)
        labeller = labellers.from_painted(
            gan,
            own,
            classes,
            truncation,
            seed=args.seed,
            domain=source,
            corrections=ids,
            binary=False,
        )
    elif args.labelled:
        labeller = labellers.from_labelled(gan, args.labelled, seed=args.seed, domain=source)
    elif args.segmenter:
        segmenter = _segmenter(args.segmenter)
        names = getattr(segmenter, "classes", ())
        labeller = labellers.from_segmenter(segmenter, names, str(gan.device), source)
    pointer = None
    if marks is not None:
        if args.painted_on:
            gan, truncation = painted.sampled_with(gan, args.painted_on, marks, source)
        pointer = keypoints.from_points(gan, marks, truncation, source, seed=args.seed)
    options = {"format": args.format, "val": args.val, "skip_doubtful": args.skip_doubtful}
    grid = masks.write_masks(
        gan, labeller, args.out, args.seeds, args.truncation, moves, pointer=pointer, **options
    )
    say(f"Labelled {len(args.seeds):,} images in each domain. Open {grid}.")


def _segmenter(name: str) -> Any:
    """The user's function, if `name` is of one."""
    if ":" not in name or Path(name).exists():
        return name
    sys.path.append(str(Path.cwd()))
    try:
        return resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise PolymorphError(f"The segmenter {name} cannot be found: {error}.") from error

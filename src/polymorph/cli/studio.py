"""`polymorph studio`."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from polymorph.cli.parsing import Parser, announce_device, count
from polymorph.errors import missing_extra


def run_studio(argv: Sequence[str]) -> None:
    parser = Parser("studio")
    parser.add_argument("model", nargs="?", default="footwear", help="default: footwear")
    parser.add_argument("--port", type=count, help="default: the first free one from 7860")
    parser.add_argument("--directions", default="directions.json", help="the file of named edits")
    parser.add_argument("--project", type=Path, help="for strokes (default: painted-<model>)")
    parser.add_device()
    args = parser.read(argv)
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise missing_extra("The studio", "studio")

    from polymorph.studio.app import serve

    serve(args.model, args.port, announce_device(args.device), args.directions, args.project)

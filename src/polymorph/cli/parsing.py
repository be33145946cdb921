"""What the commands' parsers share."""

import argparse
import math
import re
from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING, NoReturn

from polymorph.cli.main import COMMANDS
from polymorph.errors import PolymorphError, unknown
from polymorph.runtime import limits

if TYPE_CHECKING:
    import torch

    from polymorph.apps.morphing import Nudge


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str) -> None:
        super().__init__(
            f"polymorph {command}", description=COMMANDS[command][1], allow_abbrev=False
        )
        # So that `--nudge 0.5,0.5,0,-0.1` and `--strength -1e-2` are values, not options.
        self._negative_number_matcher = re.compile(r"^-\.?\d")

    def error(self, message: str) -> NoReturn:
        raise PolymorphError(f"{message}. See: {self.prog} --help")

    def read(self, argv: Sequence[str]) -> argparse.Namespace:
        for word in argv:
            option = word.partition("=")[0]
            if (
                option.startswith("--")
                and option != "--"
                and option not in self._option_string_actions
            ):
                raise unknown(
                    "option", option, (o for o in self._option_string_actions if o[1] == "-")
                )
        return self.parse_intermixed_args(argv)

    def add_model(self) -> None:
        self.add_argument(
            "model", help="a run folder, a model file, a shipped model or hf://owner/name"
        )
        self.add_device()

    def add_device(self) -> None:
        self.add_argument("--device", default="auto", help="auto, cpu, cuda or mps")

    def add_seeds(self, default: str) -> None:
        self.add_argument(
            "--seeds", type=numbers, default=default, help=f"such as 0-7,12 (default: {default})"
        )
        self.add_argument(
            "--truncation",
            type=finite,
            default=1.0,
            help="below 1 trades variety for quality (default: 1)",
        )

    def add_nudges(self) -> None:
        self.add_argument(
            "--nudge",
            action="append",
            default=[],
            metavar="X,Y,DX,DY[,RADIUS]",
            help="add a Gaussian offset to the morph maps, at X,Y from 0 to 1",
        )


def numbers(text: str) -> Sequence[int]:
    """`0-3,7` as [0, 1, 2, 3, 7]."""
    spans = []
    for part in text.strip("[]").split(","):
        match = re.fullmatch(r"\s*(\d{1,19})(?:\s*-\s*(\d{1,19}))?\s*", part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise argparse.ArgumentTypeError(f"{text!r} is not like 0-7,12")
        spans.append(range(int(match[1]), int(match[2] or match[1]) + 1))
    if sum(span.stop - span.start for span in spans) > limits.SEEDS:
        raise argparse.ArgumentTypeError(f"the limit is {limits.SEEDS:,} numbers")
    return spans[0] if len(spans) == 1 else list(dict.fromkeys(chain(*spans)))


def finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(text)
    return value


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def positive(text: str) -> int:
    if count(text) == 0:
        raise argparse.ArgumentTypeError("it must be above 0")
    return int(text)


def nudges(texts: Sequence[str]) -> tuple["Nudge", ...]:
    from polymorph.apps.morphing import Nudge

    try:
        return tuple(Nudge(*map(finite, text.split(","))) for text in texts)
    except (TypeError, ValueError):
        raise PolymorphError("--nudge takes X,Y,DX,DY or X,Y,DX,DY,RADIUS.") from None


def say(message: str) -> None:
    from polymorph.runtime.progress import printable

    print(printable(message), flush=True)


def announce_device(name: str) -> "torch.device":
    from polymorph.runtime.hardware import describe, pick_device

    device = pick_device(name)
    say(f"Running on {describe(device)}.")
    return device

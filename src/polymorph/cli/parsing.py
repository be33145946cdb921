"""What the commands' parsers share."""

import argparse
import math
import re
from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, NoReturn

from polymorph.cli.main import COMMANDS
from polymorph.errors import PolymorphError, unknown
from polymorph.runtime import limits

if TYPE_CHECKING:
    import torch

    from polymorph.apps.morphing import Nudge


class Parser(argparse.ArgumentParser):
    """Splits the words of every command. Settings stay text, until `read_settings` types them.

    jsonargparse types them there. It cannot split the words, since it reads a domain called `no`
    as false, and needs `model.kind` before it knows the other options.
    """

    def __init__(self, command: str) -> None:
        super().__init__(
            f"polymorph {command}", description=COMMANDS[command][1], allow_abbrev=False
        )

    def error(self, message: str) -> NoReturn:
        message = re.sub(r"argument (\S+): expected one argument", r"\1 needs a value", message)
        raise PolymorphError(f"{message}. See: {self.prog} --help")

    def read(self, argv: Sequence[str], settings: tuple[str, ...] = ()) -> argparse.Namespace:
        """Other options that start with one of `settings` come back in `settings`, by name."""
        own = re.findall(r"--[\w.-]+", self.format_usage())
        words: list[str] = []
        found: dict[str, str] = {}
        for word in argv:
            option = word.partition("=")[0]
            if option.startswith("--") and option not in (*own, *found, "--", "--help"):
                if not option[2:].startswith(settings):
                    raise unknown("option", option, own)
                found[option] = option[2:]
            if re.match(r"-\.?\d", word) and re.fullmatch(r"--[^=]+", (words or [""])[-1]):
                words[-1] += f"={word}"  # argparse would take -1e-2 for an option.
            else:
                words.append(word)
        for option, name in found.items():
            switch = name.startswith("trainer.") or _is_switch(name)
            value: dict[str, Any] = {"nargs": "?", "const": "true"} if switch else {}
            self.add_argument(option, dest=option, action="append", help=argparse.SUPPRESS, **value)
        args = self.parse_intermixed_args(words)
        given = {name: getattr(args, option) for option, name in found.items()}
        args.settings = {k: v if k.endswith("+") else v[-1] for k, v in given.items() if v}
        return args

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


def _is_switch(name: str) -> bool:
    from polymorph.config.presets import KEYS

    return KEYS.get(name.replace("-", "_")) is bool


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


def above_zero(text: str) -> float:
    if finite(text) <= 0:
        raise argparse.ArgumentTypeError("it must be above 0")
    return float(text)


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

"""The errors that a user can act on."""

from collections.abc import Iterable
from difflib import get_close_matches


class PolymorphError(Exception):
    """A mistake in the input. Its message names the cause and the cure."""


class StoppedError(Exception):
    """Training ended early, with all that it had learnt saved."""

    def __init__(self, cause: str, kimg: float | None, exit_status: int) -> None:
        state = "stopped before training" if kimg is None else f"saved at {kimg:g} kimg"
        super().__init__(f"{cause}: {state}. The same command continues.")
        self.exit_status = exit_status


def unknown(kind: str, name: str, known: Iterable[str], where: str = "") -> PolymorphError:
    """The error for a name that is not among `known`, with the nearest one that is."""
    names = list(known)
    by_lower_case = {each.lower(): each for each in names}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.5)
    message = f"Unknown {kind} {name!r}{where and ' ' + where}."
    if nearest:
        message += f" Did you mean {by_lower_case[nearest[0]]!r}?"
    if 0 < len(names) <= 12:
        message += f" Choose from: {', '.join(names)}."
    return PolymorphError(message)


def missing_extra(purpose: str, extra: str) -> PolymorphError:
    """The error for an optional dependency that is not installed."""
    return PolymorphError(
        f"{purpose} needs the '{extra}' extra. "
        f'In the Polymorph checkout, run: pip install ".[{extra}]"'
    )

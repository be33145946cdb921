"""What the studio's tabs share."""

import html
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import gradio as gr

from polymorph.errors import PolymorphError

P = ParamSpec("P")
R = TypeVar("R")


def politely(handler: Callable[P, R]) -> Callable[P, R]:
    """Show a user's mistake as a message. Gradio renders messages as HTML, so they are escaped."""

    @wraps(handler)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return handler(*args, **kwargs)
        except (PolymorphError, OSError) as error:
            raise gr.Error(html.escape(str(error)), print_exception=False) from error

    return guarded


def result(label: str, name: str) -> gr.Image:
    """A picture with a download button."""
    return gr.Image(
        label=label,
        show_label=False,
        format="png",
        interactive=False,
        buttons=["download"],
        elem_id=name,
        elem_classes="result",
    )


def recipe(name: str) -> gr.Textbox:
    return gr.Textbox(
        label="To make this again",
        interactive=False,
        buttons=["copy"],
        elem_id=name,
        elem_classes="recipe",
    )

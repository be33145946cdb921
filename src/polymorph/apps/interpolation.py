"""Interpolating latents and domains together (section 4.2)."""

from copy import deepcopy
from pathlib import Path

import torch
from torch import Tensor

from polymorph import sheets
from polymorph.errors import PolymorphError
from polymorph.files import replacing
from polymorph.models.generator import Generator
from polymorph.models.polymorphic import PolymorphicGAN
from polymorph.progress import track


@torch.no_grad()
def between(
    gan: Generator, w: Tensor, source: str, target: str, t: float, morph: Tensor | None = None
) -> Tensor:
    """The images of `w` in a domain that is `t` of the way from `source` to `target`.

    Two children's weights are interpolated. The parent has no such weights, so towards it the
    child's map fades, and the two renderers' pictures of the morphed features are blended.
    """
    gan.index(source), gan.index(target)
    if source == target or t in (0, 1):
        return gan.render(w, target if t == 1 else source, morph=morph)
    if not isinstance(gan, PolymorphicGAN):
        raise PolymorphError(f"A {gan.spec.kind} baseline has no domain weights to interpolate.")
    scene, a, b = gan.scene(gan.styles(w)), gan.child(source), gan.child(target)
    if a is None or b is None:
        if morph is None:
            morph = gan.morph(scene, source).lerp(gan.morph(scene, target), t)
        return gan.draw_with(a, scene, morph).lerp(gan.draw_with(b, scene, morph), t)
    mixed = deepcopy(a)
    for weight, other in zip(mixed.parameters(), b.parameters(), strict=True):
        weight.lerp_(other, t)
    if morph is None and mixed.morph_head is not None:
        morph = mixed.morph_head(scene.merged)
    return gan.draw_with(mixed, scene, morph)


@torch.no_grad()
def interpolate(
    gan: Generator,
    start: Tensor,
    end: Tensor,
    source: str,
    target: str,
    steps: int = 9,
    hold_morph: bool = False,
) -> Tensor:
    """Frames `(steps, B, C, H, W)` from latents `start` in `source` to `end` in `target`.

    With `hold_morph` every frame keeps the first one's morph map, so only the texture changes.
    """
    if steps < 2:
        raise PolymorphError("An interpolation needs at least 2 steps.")
    start, end = gan.styles(start), gan.styles(end)
    held = gan.morph(gan.scene(start), source) if hold_morph else None
    times = track((i / (steps - 1) for i in range(steps)), "Interpolating", steps)
    return torch.stack([between(gan, start.lerp(end, t), source, target, t, held) for t in times])


def save_animation(frames: Tensor, path: Path, fps: float = 20) -> None:
    """Frames `(steps, B, C, H, W)` side by side, there and back, as a GIF or a WebP."""
    pictures = [sheets.enlarge(sheets.to_picture(torch.cat([*frame], dim=2))) for frame in frames]
    first, *rest = pictures + pictures[-2:0:-1]
    with replacing(path) as partial:
        options = {"save_all": True, "duration": round(1000 / fps), "loop": 0, "lossless": True}
        first.save(partial, path.suffix[1:], append_images=rest, **options)

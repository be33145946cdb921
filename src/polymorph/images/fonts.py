"""A font for a label, in whatever script it is written."""

from contextlib import suppress
from functools import cache

from PIL import ImageFont

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

SIZE = 14
# Of Linux, macOS and Windows. Pillow looks for them in the system's folders.
_SYSTEM_FONTS = (
    "DejaVuSans.ttf",
    "NotoSansCJK-Regular.ttc",
    "NotoSansCJK-VF.ttc",
    "wqy-microhei.ttc",
    "wqy-zenhei.ttc",
    "DroidSansFallbackFull.ttf",
    "ipag.ttf",
    "Arial Unicode.ttf",
    "Hiragino Sans GB.ttc",
    "AppleSDGothicNeo.ttc",
    "arial.ttf",
    "msyh.ttc",
    "YuGothR.ttc",
    "malgun.ttf",
)


@cache
def _open(name: str | None) -> Font | None:
    with suppress(OSError):
        return ImageFont.truetype(name, SIZE) if name else ImageFont.load_default(SIZE)
    return None


def font_for(text: str) -> Font:
    """Pillow's own font, unless one of the system's has more of the characters."""
    best, fewest = ImageFont.load_default(SIZE), len(text) + 1
    for font in filter(None, map(_open, (None, *_SYSTEM_FONTS))):
        box = bytes(font.getmask("\U0010ffff"))  # What it draws for a character that it lacks.
        lacking = sum(bytes(font.getmask(c)) == box for c in set(text) if not c.isascii())
        if lacking < fewest:
            best, fewest = font, lacking
        if not lacking:
            break
    return best

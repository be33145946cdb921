from pathlib import Path

import pytest

from polymorph.images.fonts import font_for

INSTALLED = Path("/usr/share/fonts/truetype/wqy/wqy-microhei.ttc")


@pytest.mark.skipif(not INSTALLED.exists(), reason="Debian's fonts-wqy-microhei is not installed")
@pytest.mark.parametrize("letters", ["猫犬", "ねこ", "Жя", "ab"])
def test_letters_are_not_all_the_same_box(letters):
    font = font_for(letters)
    assert len({bytes(font.getmask(letter)) for letter in letters}) == 2

import numpy as np
import pytest
from helpers import noise_picture
from PIL import Image

from polymorph.images import framing, pictures


def smooth(size):
    return noise_picture(size=(6, 5)).resize(size, Image.Resampling.BICUBIC)


@pytest.mark.parametrize("size", [(121, 80), (80, 121)])
@pytest.mark.parametrize("crop", ["centre", "pad", "none"])
def test_pasting_what_was_cut_changes_nothing(size, crop):
    photo = noise_picture(size=size)
    pasted = framing.paste(photo, pictures.square(photo, crop), framing.corners_of(size, crop))
    assert pasted.tobytes() == photo.tobytes()


def test_the_same_holds_for_a_tilted_square_that_leaves_the_photograph():
    photo, corners = (
        smooth((120, 100)),
        framing.square_around(np.array([90, 30]), np.array([30, 12])),
    )
    pasted = framing.paste(photo, framing.cut_out(photo, corners), corners)
    assert np.abs(np.asarray(pasted, int) - photo).mean() < 0.5


def test_a_paste_fades_only_where_the_photograph_goes_on():
    photo, white = Image.new("RGB", (200, 100)), Image.new("L", (32, 32), 255)
    pasted = np.asarray(framing.paste(photo, white, framing.corners_of(photo.size, "centre")), int)
    assert pasted[:, 100].min() == 255
    assert not pasted[:, :50].any()
    assert np.abs(np.diff(pasted[50], axis=0)).max() < 40


def test_there_is_no_seam_where_a_crop_leaves_the_picture():
    corners = framing.square_around(np.array([50, 150]), np.array([100, 0]))
    crop = np.asarray(framing.cut_out(noise_picture(size=(300, 300), mode="L"), corners))
    grain = crop.std(axis=0)
    assert grain[30] < 0.2 * grain[60]
    assert np.abs(np.diff(grain[35:55])).max() < 0.25 * grain[60]

import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import cli, noise_picture, pixels

import polymorph
from polymorph.images import sheets
from polymorph.studio import explore, label, translate


def test_explores_recipe_makes_the_same_pictures_and_saved_edits_hold():
    explorer = explore.Explorer(polymorph.load("footwear"), "footwear", Path("it's.json"))
    controls = (3, 0.8, "boot", "sneaker", "boot", 0.4, "shape")
    sliders = explore.View(*controls, explore.NONE, 0, (1.5, 0, -1))
    name = "'); raise SystemExit('"
    assert explorer.save(name, sliders) == [explore.NONE, name]
    shown = explorer.draw(sliders)[1]
    for view in (sliders, explore.View(*controls, name, 1, (0, 0, 0))):
        made = {}
        exec(explorer.draw(view)[2], made)
        again = sheets.enlarge(sheets.to_picture(made["blend"][0]), 192)
        assert np.abs(np.asarray(again).astype(int) - shown).max() <= 1
        assert made["samples"].morphs["sneaker"].any()


def test_translates_command_makes_the_same_picture(tmp_path):
    noise_picture().save("my; picture.png")
    model = polymorph.load("footwear-sensorium")
    arguments = ("my; picture.png", "my; picture.png", "boot", False)
    _, (file,), command = translate.translate(model, "footwear-sensorium", tmp_path, *arguments)
    cli(*shlex.split(command)[1:])
    assert np.array_equal(pixels(file), pixels("out/boot/my; picture.png"))
    Path("text.png").write_text("words")
    with pytest.raises(polymorph.PolymorphError, match=r"text\.png cannot be used"):
        translate.translate(model, "", tmp_path, "text.png", None, "boot", False)


def test_strokes_survive_the_canvas(gan):
    ids = torch.tensor([0, 1, 5, 255], dtype=torch.uint8)[torch.randint(4, (32, 32))]
    assert torch.equal(label.strokes_to_ids(label.canvas(gan, 7, {7: ids})["layers"][0], 32), ids)

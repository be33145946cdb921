import json
import shlex
import zipfile
from pathlib import Path

import pytest
from helpers import cli, pixels
from playwright.sync_api import expect

pytestmark = pytest.mark.release
PROJECT = Path("painted-footwear")


class Painter:
    def __init__(self, studio):
        self.tab, self.mouse = studio.open(tab="Label"), studio.page.mouse
        self.seed, self.message = (
            self.tab.get_by_label("Sample", exact=True),
            self.tab.get_by_role("alert"),
        )
        self.sees("sneaker 0")

    def sees(self, sample):
        expect(self.tab.locator("#on-canvas")).to_have_text(f"On the canvas: {sample}")

    def has(self, *samples):
        expect(self.tab.locator(".painted button")).to_have_text(list(samples))

    def press(self, name):
        self.tab.locator("form").first.get_by_role("button", name=name, exact=True).click()

    def move(self, x, y):
        box = self.tab.locator("canvas").bounding_box()
        self.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"], steps=3)

    def stroke(self, tool, y, meanwhile=lambda: None):
        self.press(tool)
        self.move(0.1, y)
        self.mouse.down()
        meanwhile()
        self.move(0.9, y)
        self.mouse.up()

    def name(self, text):
        self.tab.get_by_label("name").fill(text)
        self.tab.get_by_label("name").press("Enter")


def test_strokes_stay_on_their_samples_through_typing_reloads_and_a_restart(studio):
    user = Painter(studio)
    user.stroke("background", 0.1)
    user.press("Learn")
    expect(user.message).to_contain_text("Paint the background and a part")
    user.stroke("part 1", 0.6)
    user.name("sole")
    expect(user.tab.get_by_role("button", name="sole")).to_be_visible()

    held = []
    studio.page.route("**/label/show", lambda route: held.append(route))
    user.seed.fill("")
    user.seed.press_sequentially("12")
    user.stroke("sole", 0.8)  # Sample 0 is still on the canvas.
    for route in reversed(held):
        route.continue_()
    studio.page.unroute("**/label/show")
    user.sees("sneaker 12")
    user.stroke("sole", 0.3, meanwhile=lambda: (user.seed.fill("5"), user.sees("sneaker 5")))
    user.has("sneaker 0", "sneaker 12")
    assert pixels(PROJECT / "sneaker/0.png")[[3, 9, 19, 25], 16].tolist() == [0, 255, 1, 1]
    assert pixels(PROJECT / "sneaker/12.png")[[3, 9, 19, 25], 16].tolist() == [255, 1, 255, 255]

    user.seed.fill("12")
    user.sees("sneaker 12")
    user.press("Clear")
    user.has("sneaker 0")
    user.sees("sneaker 12")
    studio.page.reload()
    user.press("Undo")
    user.has("sneaker 0", "sneaker 12")

    studio.stop()
    expect(studio.page.get_by_text("The studio has stopped")).to_be_visible()
    user.stroke("sole", 0.5)
    expect(user.message).to_contain_text("this was not done")
    studio.start(port=studio.port)
    expect(studio.page.get_by_text("The studio has stopped")).to_be_hidden()
    user.has("sneaker 0", "sneaker 12")
    assert json.loads((PROJECT / "classes.json").read_text()) == {"0": "background", "1": "sole"}


def test_learning_correcting_and_a_dataset_with_keypoints(studio):
    user = Painter(studio)
    user.name("upper")
    user.press("Add a part")
    expect(user.tab.get_by_label("name")).to_have_value("part 2")
    user.name("sole")
    for seed in (0, 1):
        user.seed.fill(str(seed))
        user.sees(f"sneaker {seed}")
        for part, height in (
            ("background", 0.2),
            ("background", 0.85),
            ("upper", 0.52),
            ("sole", 0.64),
        ):
            user.stroke(part, height)
    user.press("Keypoint")
    user.name("toe")
    user.move(0.12, 0.6)
    user.mouse.down(), user.mouse.up()
    user.press("Learn")
    user.press("Next")
    user.sees("sneaker 2")
    results = user.tab.locator(".result button")
    expect(results).to_have_count(18)
    results.filter(has_text="boot 3").click()
    user.sees("boot 3")
    user.stroke("sole", 0.4)
    user.has("boot 3", "sneaker 0", "sneaker 1")

    user.tab.get_by_label("Format").select_option("coco")
    user.tab.get_by_label("Pictures").fill("4")
    user.tab.get_by_role("button", name="Make a dataset").click()
    expect(studio.page.get_by_role("progressbar")).to_have_count(1)
    archive = zipfile.ZipFile(studio.download(user.tab.get_by_role("link")))
    cli(*shlex.split(user.tab.locator(".dataset pre").inner_text())[1:])
    for name in ("instances_train", "keypoints_train"):
        file = f"boot/annotations/{name}.json"
        assert json.loads(archive.read(file)) == json.loads(Path("labelled", file).read_text())
    assert b'"toe"' in archive.read(file) and b'"sole"' in archive.read("classes.json")

import re
import shlex
import signal
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import cli, pixels, random_gan
from playwright.sync_api import expect

from polymorph.checkpoints.model_file import ModelFile

pytestmark = pytest.mark.release


def test_the_gallery_edits_and_blends_hold_and_can_be_made_again(studio):
    tab = studio.open()
    python, saves = tab.locator("pre").first, tab.get_by_role("link", name="Save")

    def press(name):
        tab.get_by_role("button", name=name, exact=True).click()

    def save_edit(name):
        tab.get_by_label("Name").fill(name)
        press("Save edit")
        expect(python).to_contain_text(f"[{name!r}].apply(gan, w, 2.0)\nsamples")

    press("Seed 3")
    press("Next")
    press("Seed 15")
    tab.get_by_label("Edit 1").fill("1.5")
    save_edit("it's taller")
    tab.get_by_label("Edits change").select_option("colour")
    tab.get_by_label("Edit 2").fill("-2")
    expect(python).to_contain_text("[1].apply(gan, w, -2.0)")
    on_screen = pixels(boot := studio.download(saves.nth(2)))
    assert boot.name == "seed15-boot-it's taller-edited.png" and on_screen.shape == (32, 32)
    save_edit("both")
    tab.get_by_label("Name").fill("renamed")
    press("Rename")
    expect(python).to_contain_text("'renamed'")
    assert np.abs(pixels(studio.download(saves.nth(2))) - on_screen).max() <= 1
    cli(*shlex.split(tab.locator("pre").nth(1).inner_text())[1:])
    cli("edit", "footwear", "plain", "--direction", "renamed", "--seeds", 15)
    for folder in ("edited", "plain"):
        assert np.abs(pixels(f"{folder}/boot/15.png") - on_screen).max() <= 1

    tab.get_by_label("Shape from").select_option("sandal")
    tab.get_by_label("Between domains").fill("1")
    tab.get_by_role("spinbutton").fill("")
    studio.page.reload()
    expect(python).to_contain_text(re.compile(r"latents\(\[15\]\).*renamed.*'sandal'", re.DOTALL))
    boot, blend = (studio.download(saves.nth(i)) for i in (2, 3))
    assert np.array_equal(pixels(boot), pixels(blend))
    exec(python.inner_text(), {})
    assert np.abs(pixels(blend.name) - pixels(blend)).max() <= 1

    studio.page.once("dialog", lambda dialog: dialog.accept())
    press("Delete")
    expect(tab.get_by_label("Saved edit").locator("option")).to_have_text(["(none)", "it's taller"])
    press("Save edit")
    expect(tab.get_by_role("alert")).to_have_text("Move an edit slider first.")
    press("Make a video through the next seeds")
    expect(tab.locator("video")).to_have_js_property("paused", False)


def test_a_large_model_with_odd_names_and_the_servers_guards(studio):
    name = "<img src=x id=injected>"
    ModelFile(random_gan((name, "b"), 256)).save("gan.safetensors")
    tab = studio.open("gan.safetensors")
    expect(tab.locator("figcaption").first).to_contain_text(name)
    assert pixels(studio.download(tab.get_by_role("link").first)).shape == (256, 256, 3)
    assert studio.page.locator("#injected").count() == 0

    def status(path, method="GET", **headers):
        connection = HTTPConnection("127.0.0.1", studio.port)
        connection.request(method, path, headers=headers)
        return connection.getresponse().status

    connections = psutil.Process(studio.server.pid).net_connections()
    assert [c.laddr.ip for c in connections if c.status == "LISTEN"] == ["127.0.0.1"]
    assert status("/") == 200 and status("/", Host="example.invalid") == 400
    assert status("/api/label/results", "POST") == 200
    assert status("/api/label/results", "POST", Origin="http://example.invalid") == 403
    for path in ("/../app.py", "/files/gan.safetensors", f"/{Path('gan.safetensors').resolve()}"):
        assert status(path) in (400, 404)

    studio.server.send_signal(signal.SIGINT)
    assert studio.server.wait(20) == 0
    expect(studio.page.get_by_text("The studio has stopped")).to_be_visible()
    tab.get_by_role("button", name="Random").click()
    expect(tab.get_by_role("alert")).to_contain_text("does not answer")
    expect(tab.locator("figure")).to_have_count(0)

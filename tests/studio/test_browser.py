"""The studio in headless Chromium. POLYMORPH_SCREENSHOTS names a folder to keep pictures in."""

import os
import re
import shutil
import socket
import subprocess
import zipfile
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

import psutil
import pytest
from helpers import command, random_gan
from playwright.sync_api import expect, sync_playwright

import polymorph
from polymorph.checkpoints.model_file import ModelFile
from polymorph.images.sheets import to_picture

CHROMIUM = shutil.which("chromium")
pytestmark = [
    pytest.mark.release,
    pytest.mark.skipif(not CHROMIUM, reason="chromium is not on the PATH"),
]
expect.set_options(timeout=30_000)


@contextmanager
def studio(*model):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    server = subprocess.Popen(
        command("studio", *model, "--port", port), stdout=subprocess.PIPE, text=True
    )
    try:
        address = next(
            found[0] for line in server.stdout if (found := re.search(r"http://\S+", line))
        )
        listening = [
            c.laddr.ip for c in psutil.Process(server.pid).net_connections() if c.status == "LISTEN"
        ]
        assert listening == ["127.0.0.1"]
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(
                viewport={"width": 1280, "height": 900}
            )
            outside = []
            page.route(
                re.compile(r"^https?://(?!127\.0\.0\.1)"),
                lambda r: (outside.append(r.request.url), r.abort()),
            )
            page.goto(address)
            yield page, port
            assert outside == []
    finally:
        server.terminate()
        server.wait()


def shoot(page, name):
    page.wait_for_timeout(500)
    page.screenshot(path=Path(os.environ.get("POLYMORPH_SCREENSHOTS", "."), f"{name}.png"))


def shoe(domain):
    to_picture(polymorph.load("footwear").sample([1]).images[domain][0]).save(f"{domain}.png")
    return f"{domain}.png"


def status(port, path, host="127.0.0.1"):
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("GET", path, headers={"Host": host})
    return connection.getresponse().status


def test_exploring_and_translating():
    with studio() as (page, _):
        scene, recipe = page.locator("#scene img"), page.locator("#explore-recipe textarea")
        expect(scene).to_be_visible()
        first = scene.get_attribute("src")
        page.get_by_label("range slider for Edit 1").fill("1.5")
        expect(recipe).to_have_value(re.compile(r"\[0\]\.apply\(gan, w, 1\.5\)"))
        expect(scene).not_to_have_attribute("src", first)
        page.get_by_label("Name this edit").fill("taller")
        page.get_by_role("button", name="Save edit").click()
        expect(recipe).to_have_value(re.compile("load_directions.*taller"))
        assert "taller" in Path("directions.json").read_text()
        shoot(page, "explore")
        with page.expect_download() as download:
            page.locator("#scene").get_by_label("Download").first.click()
        assert Path(download.value.path()).read_bytes().startswith(b"\x89PNG")

        page.get_by_role("tab", name="Translate").click()
        Path("bad.png").write_text("not a picture")
        with open("huge.png", "wb") as huge:
            huge.truncate(101 * 2**20)
        for file, message in (
            ("huge.png", "maximum allowed size"),
            ("bad.png", "bad.png cannot be used"),
        ):
            page.locator("#picture input[type=file]").set_input_files(file)
            expect(page.get_by_text(message).first).to_be_visible()
        page.locator("#picture").get_by_label("Clear").click()
        page.locator("#picture input[type=file]").set_input_files(shoe("sneaker"))
        expect(page.locator("#translate-recipe textarea")).to_have_value(
            re.compile("translate footwear")
        )
        shoot(page, "translate")


def test_painting_labels_and_the_servers_guards():
    with studio() as (page, port):
        page.get_by_role("tab", name="Label").click()
        page.wait_for_timeout(4000)
        canvas = page.locator("#canvas")
        box = canvas.locator("canvas").first.bounding_box()
        canvas.get_by_label("Brush", exact=True).click()
        for colour, height in ((1, 0.5), (0, 0.25)):
            if not canvas.locator(".swatch button.color").first.is_visible():
                canvas.get_by_label("Color", exact=True).click()
            canvas.locator(".swatch button.color").nth(colour).click()
            page.mouse.move(box["x"] + 0.7 * box["width"], box["y"] + height * box["height"])
            page.mouse.down()
            page.mouse.move(
                box["x"] + 0.4 * box["width"], box["y"] + height * box["height"], steps=8
            )
            page.mouse.up()
        page.get_by_role("button", name="Learn from my strokes").click()
        expect(page.locator("#masks img")).to_be_visible()
        shoot(page, "label")
        with page.expect_download() as download:
            page.locator("a[download='painted.zip']").click()
        assert zipfile.ZipFile(download.value.path()).namelist() == ["0.png"]

        for secret in (
            Path("directions.json").resolve(),
            "directions.json",
            Path(polymorph.__file__),
        ):
            assert status(port, f"/gradio_api/file={secret}") == 403
        assert status(port, "/", host="example.invalid") == 400


def test_sensorium_shows_its_conditioning():
    with studio("footwear-sensorium") as (page, _):
        page.locator("#picture input[type=file]").set_input_files(shoe("boot"))
        page.locator("#reference input[type=file]").set_input_files(shoe("sneaker"))
        expect(page.locator("#translate-recipe textarea")).to_have_value(
            re.compile("--style=sneaker.png")
        )
        expect(page.locator("#translation img")).to_be_visible()
        shoot(page, "sensorium")


def test_names_stay_text():
    name = "<img src=x id=injected>"
    ModelFile(random_gan((name, "b"))).save("gan.safetensors")
    Path(f"{name}.png").write_text("")
    with studio("gan.safetensors") as (page, _):
        expect(page.get_by_label("From", exact=True)).to_have_value(name)
        page.get_by_label("Shape from").click()
        expect(page.get_by_role("option", name=name)).to_be_visible()
        page.get_by_role("tab", name="Translate").click()
        page.locator("#picture input[type=file]").set_input_files(f"{name}.png")
        expect(page.get_by_text("cannot be used")).to_be_visible()
        assert page.locator("#injected").count() == 0

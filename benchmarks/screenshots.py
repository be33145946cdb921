"""Take the studio's screenshots. Usage: screenshots.py MODEL_OF_CATS FIGURES."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

STROKES = {  # Where AFHQ's alignment puts them on any cat.
    "background": [
        [(0.02, 0.45), (0.02, 0.55)],
        [(0.98, 0.45), (0.98, 0.55)],
        [(0.45, 0.03), (0.55, 0.03)],
    ],
    "fur": [
        [(0.25, 0.7), (0.3, 0.9), (0.7, 0.9), (0.75, 0.7)],
        [(0.35, 0.32), (0.5, 0.3), (0.5, 0.55)],
    ],
    "ears": [[(0.17, 0.12), (0.22, 0.25)], [(0.83, 0.12), (0.78, 0.25)]],
    "eyes": [[(0.36, 0.53)], [(0.64, 0.53)]],
    "nose": [[(0.5, 0.72)]],
}

model, figures = (Path(each).resolve() for each in sys.argv[1:])
with TemporaryDirectory() as folder, sync_playwright() as playwright:
    shutil.copy(model / "model.safetensors", Path(folder, "pets.safetensors"))
    words = [sys.executable, "-m", "polymorph", "studio", "pets.safetensors"]
    server = subprocess.Popen(words, cwd=folder, stdout=subprocess.PIPE, text=True)
    try:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1340, "height": 780})
        page.goto(next(m[0] for line in server.stdout if (m := re.search(r"http://\S+", line))))
        tab = page.get_by_role("tabpanel")
        tab.get_by_role("button", name="Seed 9").click()
        tab.get_by_text("latents([9])").wait_for()
        page.screenshot(path=figures / "studio.jpg", quality=88)

        page.get_by_role("tab", name="Label").click()
        for number, part in enumerate(list(STROKES)[1:]):
            if number:
                tab.get_by_role("button", name="Add a part").click()
                tab.get_by_role("button", name=f"part {number + 1}", pressed=True).wait_for()
            tab.get_by_label("name").fill(part)
            tab.get_by_label("name").press("Enter")
            tab.get_by_role("button", name=part, exact=True).wait_for()
        for seed in (3, 9):
            tab.get_by_label("Sample", exact=True).fill(str(seed))
            tab.get_by_text(f"On the canvas: cat {seed}").wait_for()
            box = tab.locator("canvas").bounding_box()
            for part, paths in STROKES.items():
                tab.get_by_role("button", name=part, exact=True).click()
                for path in paths:
                    for i, (x, y) in enumerate(path):
                        page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
                        if i == 0:
                            page.mouse.down()
                    page.mouse.up()
        tab.get_by_role("button", name="Learn").click()
        tab.locator(".result button").first.wait_for()
        page.wait_for_timeout(1500)
        page.screenshot(path=figures / "studio-label.jpg", quality=88)
    finally:
        server.terminate()

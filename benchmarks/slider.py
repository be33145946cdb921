"""From moving a slider in the studio to the new picture having loaded, in headless Chromium."""

import re
import shutil
import subprocess
import sys
from statistics import median

from playwright.sync_api import sync_playwright

MOVE = """async value => {
    const slider = document.querySelector('[name=truncation]');
    const picture = () => document.querySelector('#explore .result img');
    const before = picture().src, start = performance.now();
    slider.value = value;
    slider.dispatchEvent(new Event('input', {bubbles: true}));
    while (picture()?.src === before || !picture()?.complete)
        await new Promise(resolve => setTimeout(resolve, 2));
    return performance.now() - start;
}"""

server = subprocess.Popen(
    [sys.executable, "-m", "polymorph", "studio"], stdout=subprocess.PIPE, text=True
)
try:
    address = next(found[0] for line in server.stdout if (found := re.search(r"http://\S+", line)))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(address)
        page.locator("#explore .result img").first.wait_for()
        page.wait_for_timeout(3000)
        times = []
        for step in range(1, 20):
            times.append(page.evaluate(MOVE, step / 20))
            page.wait_for_timeout(200)
    print(f"median {median(times):.0f} ms, slowest {max(times):.0f} ms")
finally:
    server.terminate()

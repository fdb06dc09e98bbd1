"""Take a picture of a report: python scripts/screenshot.py RUN/report.html docs/report.png"""

import argparse
import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("report", type=Path)
parser.add_argument("picture", type=Path)
parser.add_argument("--width", type=int, default=1400)
parser.add_argument("--height", type=int, default=1500, help="how much of the page, from its top")
options = parser.parse_args()

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": options.width, "height": options.height})
    page.goto(options.report.resolve().as_uri())
    page.screenshot(path=options.picture)

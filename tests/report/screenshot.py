"""Photographs pages of `arenac plan --html`: screenshot.py [--only SELECTOR] PAGE.html...

Each goes to PAGE.png. docs/memory-map.png is ResNet-50's, with --only '#arena'.
"""

import argparse
from contextlib import closing
from pathlib import Path

from browser import Browser

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="html", metavar="SELECTOR")
    parser.add_argument("pages", nargs="+", type=Path)
    arguments = parser.parse_args()
    with closing(Browser()) as browser:
        for page in arguments.pages:
            browser.open(page)
            page.with_suffix(".png").write_bytes(browser.screenshot(arguments.only))

"""Finds a browser that Selenium can drive."""

import shutil
import subprocess
from typing import NamedTuple


class Browser(NamedTuple):
    driver: str
    binary: str  # Empty if the driver is to choose.


def working(*names: str) -> str | None:
    """The first of these programs that runs. Ubuntu has some that only ask for a snap to be installed."""
    for path in filter(None, map(shutil.which, names)):
        if subprocess.run([path, "--version"], capture_output=True, timeout=60, check=False).returncode == 0:
            return path
    return None


def find_browser() -> Browser | None:
    # A snap's driver is confined with its browser, which it knows, and could not start it by the name on the PATH.
    if driver := working("chromium.chromedriver"):
        return Browser(driver, binary="")
    driver, binary = working("chromedriver"), working("chromium", "chromium-browser", "google-chrome")
    return Browser(driver, binary) if driver and binary else None

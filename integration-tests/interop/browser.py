"""Headless Chromium, which is TILTYARD_CHROMIUM or found on PATH."""

import os
import shutil

from playwright.sync_api import Browser, Playwright, expect

# Only a test that is going to fail waits this long.
PATIENCE_MS = 120_000


def launch(playwright: Playwright, *, with_cache: bool = False) -> Browser:
    """Playwright turns the back/forward cache off unless it is told not to."""
    chromium = os.environ.get("TILTYARD_CHROMIUM") or shutil.which("chromium")
    assert chromium, "install Chromium, or set TILTYARD_CHROMIUM to it"
    expect.set_options(timeout=PATIENCE_MS)
    return playwright.chromium.launch(
        executable_path=chromium,
        args=["--disable-gpu", "--disable-quic", "--disable-background-networking"],
        ignore_default_args=["--disable-back-forward-cache"] if with_cache else [],
    )

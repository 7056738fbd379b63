"""What the console's tests share. Each has the gateway's URL and ada's key as arguments."""

import json
import os
import re
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from browser import PATIENCE_MS, launch
from playwright.sync_api import Browser, ConsoleMessage, Locator, Page, expect, sync_playwright
from relay import Relay

URL, ADA = sys.argv[1:3]
assert URL.startswith("http://127.0.0.1:")
AXE = Path(os.environ["TILTYARD_TOOLS"], "lib/node_modules/axe-core/axe.min.js").read_text()
MARKUP = "=<img src=x onerror=alert(1)>"
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 700}
INTERNAL = re.compile(r"`|MKML|ISVC|Daemonic|StressChecker|generation_params|_tokens\b|[Tt]orndown")

relay = Relay(URL)
faults: list[str] = []


def call(path: str, body: object = None, key: str = ADA) -> Any:
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(URL + path, data, {"Authorization": f"Bearer {key}"})
    with urllib.request.urlopen(request) as answer:
        return json.load(answer)


def until[T](look: Callable[[], T]) -> T:
    deadline = time.monotonic() + PATIENCE_MS / 1000
    while not (seen := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return seen


def deploy(spec: dict[str, Any], key: str = ADA) -> str:
    """Returns once it is scored."""
    model = call("/models/submit", {"max_output_tokens": 8} | spec, key)["submission_id"]
    until(lambda: call(f"/models/{model}?logs=false", key=key)["model_eval_status"] == "success")
    return model


def note_error(line: ConsoleMessage) -> None:
    """A breach of the content security policy is one. Tests make requests fail on purpose."""
    if line.type == "error" and "Failed to load resource" not in line.text:
        faults.append(line.text)


@contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield launch(playwright, with_cache=True)
    assert faults == [], faults
    print("agreed")


def run_apart(*steps: Callable[[Browser], None]) -> None:
    """Closes the pages of each step before the next, so that they do not go on asking."""
    with chromium() as browser:
        for step in steps:
            step(browser)
            for context in browser.contexts:
                context.close()


def visit(browser: Browser, path: str, key: str | None = ADA) -> Page:
    """As a new visitor, through the relay."""
    stored = [{"name": "tiltyard.key", "value": key}] if key else []
    state = {"origins": [{"origin": relay.url, "localStorage": stored}]}
    context = browser.new_context(base_url=relay.url, storage_state=state, viewport=DESKTOP)
    context.set_default_timeout(PATIENCE_MS)
    page = context.new_page()
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("request", lambda sent: None if relay.url in sent.url else faults.append(sent.url))
    page.on("console", note_error)
    page.goto(f"/console/{path}")
    return page


def control(page: Page, name: str) -> Locator:
    place = page.locator("dialog" if page.locator("dialog").count() else "main")
    link = place.get_by_role("link", name=name, exact=True)
    return place.get_by_role("button", name=name, exact=True).or_(link).first


def press(page: Page, name: str) -> None:
    """By keyboard, as everything in these tests is done."""
    expect(control(page, name)).to_be_enabled()
    control(page, name).press("Enter")


def unfold(page: Page, summary: str) -> None:
    page.locator("summary", has_text=summary).last.press("Enter")


def field(page: Page, label: str) -> Locator:
    """By the start of its label, after which that of a list has its options."""
    return page.get_by_label(re.compile(f"^{re.escape(label)}")).filter(visible=True).first


def say(page: Page, message: str) -> None:
    field(page, "Message").fill(message)
    page.keyboard.press("Enter")


def choose_file(page: Page, button: str, name: str, content: bytes) -> None:
    with page.expect_file_chooser() as chooser:
        press(page, button)
    chooser.value.set_files({"name": name, "mimeType": "", "buffer": content})


def expect_status(page: Page, status: str) -> None:
    expect(page.locator(".heading .badge").first).to_have_text(status)


def go_back(page: Page, path: str, action: str = "") -> Callable[[], dict[str, Any]]:
    """Playwright loses track of a page that comes out of the back/forward cache. So the page at
    `path`, on which `report_when_restored` was called, runs `action` and reports on itself."""
    observer = page.context.new_page()
    observer.goto("/healthz")
    page.bring_to_front()
    page.evaluate("action => { localStorage.action = action; history.back() }", action)
    seen = lambda: observer.evaluate("JSON.parse(localStorage.seen ?? '{}')")  # noqa: E731
    until(lambda: seen().get("path") == f"/console/{path}")
    return seen


def report_when_restored(page: Page) -> None:
    page.evaluate("""addEventListener("pageshow", () => {
      if (localStorage.action) document.querySelector(localStorage.action).click();
      (function report() {
        const text = document.querySelector("main").textContent;
        localStorage.seen = JSON.stringify({ path: location.pathname, text });
        setTimeout(report, 50);
      })();
    })""")


def audit(page: Page, name: str) -> None:
    """Holds a page to what all must be, in both themes and at a phone's width."""
    assert page.locator("main img").count() == 0
    words = page.evaluate("""[...document.querySelectorAll("main *:not(.said *, pre, code)")]
      .filter((it) => it.checkVisibility())
      .flatMap((it) => [...it.childNodes].filter((node) => node.data).map((node) => node.data))""")
    faults.extend(f"{name} says {text!r}" for text in words if INTERNAL.search(text))
    page.evaluate(AXE)
    for theme, size in (("light", DESKTOP), ("dark", DESKTOP), ("light", PHONE)):
        page.emulate_media(color_scheme=theme, reduced_motion="reduce")
        page.set_viewport_size(size)
        if page.evaluate("document.documentElement.scrollWidth") > size["width"]:
            faults.append(f"{name} is wider than {size['width']}")
        for found in page.evaluate("axe.run({preload: false})")["violations"]:
            if found["impact"] in ("serious", "critical"):
                faults.append(
                    f"{name}, {theme}: {found['id']} at {found['nodes'][0]['html'][:200]}"
                )
        if folder := os.environ.get("TILTYARD_SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{name}-{theme}-{size['width']}.png", full_page=True)
    page.set_viewport_size(DESKTOP)

"""Signs in and out of the console in headless Chromium, with its back/forward cache on.

Arguments: the gateway's URL, two developers' keys, two one-time links, and the command that revokes
the second key.
"""

import subprocess
import sys
from collections.abc import Callable

from browser import PATIENCE_MS, launch
from playwright.sync_api import BrowserContext, Page, expect, sync_playwright

URL, ADA, BOB, EARLIER_LINK, LINK, *REVOKE_BOB = sys.argv[1:]
HUB_TOKEN = "hf_typedAndNeverSent"
# Playwright loses track of a page that comes out of the cache, so the page reports on itself.
REPORTER = """setInterval(() => {
  localStorage.seen = JSON.stringify({
    path: location.pathname,
    text: document.body?.textContent ?? "",
    fields: Array.from(document.querySelectorAll("input"), (field) => field.value).join(),
    isOld: Boolean(window.isOld),
  });
  if (localStorage.order) (delete localStorage.order, history.back());
}, 50)"""

type Seen = dict[str, str]


def tab(context: BrowserContext, address: str) -> Page:
    page = context.new_page()
    page.goto(address)
    return page


def go_back(observer: Page, path: str, is_settled: Callable[[Seen], object]) -> Seen:
    observer.evaluate("localStorage.order = 'back'")
    for _ in range(PATIENCE_MS // 50):
        seen: Seen = observer.evaluate("JSON.parse(localStorage.seen ?? '{}')")
        if seen.get("path") == f"/console/{path}" and is_settled(seen):
            return seen
        observer.wait_for_timeout(50)
    raise AssertionError(seen)


def reporting_tab(context: BrowserContext) -> tuple[Page, Page]:
    """Also returns the tab that reads its reports."""
    observer, page = tab(context, "/healthz"), context.new_page()
    page.add_init_script(REPORTER)
    return page, observer


def sign_in(page: Page, key: str, name: str) -> None:
    page.goto("/console/sign-in")
    page.get_by_label("Key").fill(key)
    page.locator("main").get_by_role("button", name="Sign in").click()
    expect(page.locator(".account")).to_contain_text(name)


def sign_out(page: Page) -> None:
    page.get_by_role("button", name="Sign out").click()
    expect_a_stranger(page)


def expect_a_stranger(page: Page) -> None:
    expect(page.get_by_label("Key")).to_have_value("")
    expect(page.get_by_role("button", name="Sign out")).to_have_count(0)


def back_restores_a_page_for_the_same_person(context: BrowserContext) -> None:
    """Without this, the next step could pass because the cache was off."""
    page, observer = reporting_tab(context)
    sign_in(page, ADA, "ada")
    page.goto("/console/submit")
    page.get_by_label("Repository").fill("acme/secret")
    page.get_by_label("Hugging Face token").fill(HUB_TOKEN)
    page.evaluate("window.isOld = true")
    page.get_by_role("link", name="Submissions").click()
    expect(page.get_by_text("private-name")).to_be_visible()
    seen = go_back(observer, "submit", lambda seen: "Sign out" in seen["text"])
    assert seen["isOld"] and "acme/secret" in seen["fields"] and HUB_TOKEN not in seen["fields"]


def back_shows_nothing_after_signing_out(context: BrowserContext) -> None:
    page, observer = reporting_tab(context)
    sign_in(page, ADA, "ada")
    for name in ("Submissions", "Submit"):
        page.get_by_role("navigation").get_by_role("link", name=name, exact=True).click()
        expect(page.locator("nav [aria-current]")).to_have_text(name)
    sign_out(page)
    for path in ("submit", "submissions", "", "sign-in"):
        seen = go_back(observer, path, lambda seen: "paste a key" in seen["text"])
        assert "Sign out" not in seen["text"] and not seen["fields"], seen


def other_tabs_follow(context: BrowserContext) -> None:
    first = context.new_page()
    sign_in(first, ADA, "ada")
    second = tab(context, "/console/submissions")
    expect(second.get_by_text("private-name")).to_be_visible()
    sign_in(first, BOB, "bob")
    expect(second.locator(".account")).to_contain_text("bob")
    expect(second.get_by_text("private-name")).to_have_count(0)
    sign_out(first)
    expect_a_stranger(second)


def revoking_ends_an_open_page(context: BrowserContext) -> None:
    page = context.new_page()
    sign_in(page, BOB, "bob")
    subprocess.run(REVOKE_BOB, check=True, capture_output=True)
    expect_a_stranger(page)


def a_link_works_once(context: BrowserContext) -> None:
    # The second is opened by somebody who is signed in already, and the third is spent.
    for link in (EARLIER_LINK, LINK, LINK):
        page = tab(context, link)
        expect(page.locator(".account")).to_contain_text("admin")
    key = page.evaluate("localStorage.getItem('tiltyard.key')")
    assert "#" not in page.url and key not in LINK
    sign_out(page)
    expect(tab(context, LINK).get_by_role("alert")).to_contain_text("has been used")
    page.get_by_label("Key").fill(key)
    page.locator("main").get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("alert")).to_contain_text("revoked")


assert URL.startswith("http://127.0.0.1:")
with sync_playwright() as playwright:
    browser = launch(playwright, with_cache=True)
    for step in (
        back_restores_a_page_for_the_same_person,
        back_shows_nothing_after_signing_out,
        other_tabs_follow,
        revoking_ends_an_open_page,
        a_link_works_once,
    ):
        with browser.new_context(base_url=URL) as context:
            context.set_default_timeout(PATIENCE_MS)
            step(context)
print("agreed")

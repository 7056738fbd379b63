"""Uses the web console in headless Chromium.

Arguments: the gateway's URL, a developer's key, the folders of a model and a reward model, and the
spec of an endpoint.
"""

import re
import sys
from pathlib import Path

from browser import PATIENCE_MS, launch
from playwright.sync_api import Browser, ConsoleMessage, Page, expect, sync_playwright

URL, KEY, MODEL, REWARD, ENDPOINT = sys.argv[1:]
MARKUP = "=<img src=x onerror=alert(1)>"
PHONE_WIDTH = 360
faults: list[str] = []


def note_error(line: ConsoleMessage) -> None:
    """A breach of the content security policy is one. So is a refusal, but those are asked for."""
    if line.type == "error" and "status of 4" not in line.text:
        faults.append(line.text)


def open_page(browser: Browser) -> Page:
    page = browser.new_page(base_url=URL)
    page.set_default_timeout(PATIENCE_MS)
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("request", lambda sent: None if URL in sent.url else faults.append(sent.url))
    page.on("console", note_error)
    return page


def press(page: Page, name: str) -> None:
    main = page.locator("main")
    link = main.get_by_role("link", name=name, exact=True)
    main.get_by_role("button", name=name, exact=True).or_(link).first.click()


def expect_status(page: Page, status: str) -> None:
    expect(page.locator(".heading .badge")).to_have_text(status)


def expect_text_only_and_no_overflow(page: Page) -> None:
    assert page.locator("main img").count() == 0
    page.set_viewport_size({"width": PHONE_WIDTH, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE_WIDTH, page.url
    page.set_viewport_size({"width": 1280, "height": 800})


def sign_in(page: Page) -> None:
    page.goto("/console/submissions")
    page.get_by_label("Key").fill("wrong")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("missing or wrong")
    page.goto(f"/console/#key={KEY}")
    page.get_by_role("dialog").get_by_role("button", name="Sign in").click()
    expect(page.locator(".account")).to_contain_text("ada")
    expect(page.get_by_text("No models yet")).to_be_visible()
    assert page.url == f"{URL}/console/" and page.context.cookies() == []


def submit(page: Page) -> None:
    press(page, "Submit a model")
    page.get_by_label("Repository").fill(MODEL)
    page.get_by_label("Name", exact=True).fill(MARKUP)
    page.get_by_label("Reward model", exact=True).fill(REWARD)
    page.get_by_label("Prompt format").select_option("vicuna")
    page.get_by_label("Style").select_option("Careful")
    page.get_by_label("Output tokens").fill("0")
    press(page, "Preview")
    expect(page.get_by_role("alert")).to_contain_text("max_output_tokens: 0 is out of range")
    page.get_by_label("Output tokens").fill("8")
    press(page, "Preview")
    expect(page.locator("pre").first).to_contain_text("### Instruction:")
    expect_text_only_and_no_overflow(page)

    press(page, "Submit model")
    expect_status(page, "deployed")
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    expect(page.get_by_role("log")).to_contain_text("status is now deployed")
    expect(page.locator(".timeline [data-state=done]")).to_have_count(4)
    expect(page.locator(".percentiles")).to_contain_text("p99")
    expect(page.locator(".scores")).to_contain_text("Stays in character")
    assert "max_output_tokens!=64" not in page.content()
    page.get_by_text(re.compile("^Samples: ")).click()
    page.get_by_text(re.compile(r"^1\. ")).first.click()
    expect(page.locator(".turn").first).to_be_visible()
    expect_text_only_and_no_overflow(page)


def fail_then_resubmit(page: Page) -> None:
    press(page, "Resubmit model")
    expect(page.get_by_label("Prompt format")).to_have_value("vicuna")
    expect(page.get_by_label("Best of")).to_have_value("8")
    page.get_by_label("Name", exact=True).fill("second")
    page.get_by_text("Templates").first.click()
    page.get_by_label("Response").first.fill(r"\n{bot_name} says:")
    # A language model is no reward model.
    page.get_by_label("Reward model", exact=True).fill(MODEL)
    press(page, "Submit model")
    expect_status(page, "failed")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("MKMLizer failed.*What to do"))

    press(page, "Resubmit model")
    expect(page.get_by_label("Response").first).to_have_value(r"\n{bot_name} says:")
    page.get_by_label("Reward model", exact=True).fill("")
    press(page, "Submit model")
    expect_status(page, "deployed")


def chat(page: Page) -> None:
    press(page, "Chat")
    page.get_by_label("Message").fill(MARKUP)
    page.keyboard.press("Enter")
    expect(page.locator(".candidates li")).to_have_count(8)
    scores = [float(text) for text in page.locator(".score").all_inner_texts()]
    assert scores == sorted(scores, reverse=True), scores
    expect(page.locator(".own .said")).to_have_text(MARKUP)
    expect(page.locator("pre")).to_contain_text("Marguerite says:")
    press(page, "Thumbs up")
    expect(page.get_by_role("button", pressed=True)).to_have_text("Thumbs up")
    expect_text_only_and_no_overflow(page)


def vote_as_a_guest(page: Page) -> None:
    page.goto("/console/battle")
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(
        ["Leaderboard", "Battle"]
    )
    page.locator(".suggestions button").first.click()
    expect(page.get_by_text("Hidden until you vote")).to_have_count(2)
    assert "tiny-llama" not in page.content()
    expect_text_only_and_no_overflow(page)
    press(page, "It's a tie")
    expect(page.locator(".side").first).to_contain_text("tiny-llama_v")

    page.keyboard.type("a battle by keyboard")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Hidden until you vote")).to_have_count(2)
    page.keyboard.press("ArrowRight")
    expect(page.locator(".side.won .letter")).to_have_text("B")
    expect(page.get_by_text("2 votes so far")).to_be_visible()


def read_the_leaderboard(page: Page) -> None:
    page.goto("/")
    names = page.locator("td.model > :first-child")
    expect(page.locator(".standings .interval")).to_have_count(2)
    expect(page.locator(".matchups td strong")).to_have_text(["75%", "25%"])
    expect_text_only_and_no_overflow(page)
    for order in ([MARKUP, "second"], ["second", MARKUP]):
        press(page, "Model")
        expect(names).to_have_text(order)
    with page.expect_download() as download:
        press(page, "Export CSV")
    assert f",'{MARKUP}," in Path(download.value.path()).read_text()
    page.get_by_label("Filter").fill("SECOND")
    expect(names).to_have_text(["second"])
    expect(page.locator(".footnote")).to_contain_text("There is no champion")


def compare_judges(page: Page) -> None:
    press(page, "Judges")
    expect(page.locator(".heading")).to_contain_text("10 verdicts by critic")
    expect(page.locator(".matchups td strong")).to_have_text(["90%", "10%"])
    page.get_by_label("Judge").select_option("reward model <i>acme/rm</i>")
    expect(page.locator(".heading")).to_contain_text("10 verdicts by reward model <i>acme/rm</i>")
    expect(page.locator(".matchups td strong")).to_have_text(["80%", "20%"])
    expect_text_only_and_no_overflow(page)


def retire(page: Page) -> None:
    page.get_by_role("link", name="Submissions").click()
    expect(page.locator("tbody .badge")).to_have_text(["deployed", "failed", "deployed"])
    expect_text_only_and_no_overflow(page)
    press(page, MARKUP)
    for order, status in (("Deactivate", "inactive"), ("Redeploy", "deployed")):
        press(page, order)
        expect_status(page, status)
    press(page, "Tear down")
    page.get_by_role("dialog").get_by_role("button", name="Tear down").click()
    expect_status(page, "torn down")


def see_an_endpoint_and_a_blend(page: Page) -> None:
    blend = '{"blend": ["tiny-llama_v3", "prod_v1"]}'
    for spec, texts in ((ENDPOINT, ["Tokens used", "not admitted"]), (blend, ["Members"])):
        key = {"Authorization": f"Bearer {KEY}"}
        record = page.request.post("/models/submit", data=spec, headers=key).json()
        page.get_by_role("link", name="Submissions").click()
        press(page, record["submission_id"])
        expect_status(page, "deployed")
        for text in texts:
            expect(page.locator("main")).to_contain_text(text)
        expect_text_only_and_no_overflow(page)


def sign_out(page: Page) -> None:
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("link", name="Sign in")).to_be_visible()


assert URL.startswith("http://127.0.0.1:")
with sync_playwright() as playwright:
    browser = launch(playwright)
    developer, guest = open_page(browser), open_page(browser)
    for step in (sign_in, submit, fail_then_resubmit, chat):
        step(developer)
    vote_as_a_guest(guest)
    read_the_leaderboard(developer)
    compare_judges(developer)
    for step in (retire, see_an_endpoint_and_a_blend, sign_out):
        step(developer)
assert faults == [], faults
print("agreed")

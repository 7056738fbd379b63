"""Answers that are lost after the platform has the request, outages, and pages that Back restores.

Further arguments: an admin's key, a model's folder, and a place for a copy of it.
"""

import shutil
import sys
from pathlib import Path

from console import (
    audit,
    call,
    control,
    deploy,
    expect_status,
    field,
    go_back,
    press,
    relay,
    report_when_restored,
    run_apart,
    say,
    until,
    visit,
)
from playwright.sync_api import Browser, Page, expect

ADMIN, MODEL, COPY = sys.argv[3:]


def lose_the_answer(page: Page, path: str, *buttons: str) -> None:
    relay.lose_the_answer_to(path)
    for name in buttons:
        press(page, name)
    expect(page.get_by_text("It is not known whether this went through yet")).to_be_visible()
    expect(page.locator(".banner")).to_contain_text("out of reach")
    expect(page.get_by_role("alert")).to_have_count(0)


def expect_recovery(page: Page) -> None:
    relay.is_down, relay.has_manager = False, True
    expect(page.locator(".banner p, .notice.bad, .outcome .notice")).to_have_count(0)


def count(fact: str) -> int:
    return [it["type"] for it in call("/models/tiny-llama_v3/history")["facts"]].count(fact)


def a_vote_counts_once_whether_the_page_stays_or_is_loaded_again(browser: Browser) -> None:
    page = visit(browser, "battle", ADMIN)
    for votes in (1, 2):
        say(page, "Hello")
        lose_the_answer(page, "/vote", "B is better")
        expect(control(page, "A is better")).to_be_disabled()
        if votes == 2:
            audit(page, "lost-vote")
            page.goto("about:blank")
            relay.is_down = False
            page.goto("/console/battle")
        expect_recovery(page)
        expect(page.get_by_text("Your vote is counted. The chat goes on from B.")).to_be_visible()
        assert call("/ratings")["votes"] == votes


def a_form_is_submitted_once_and_orders_show_their_truth(browser: Browser) -> None:
    page = visit(browser, "submit")
    field(page, "Repository").fill(MODEL)
    field(page, "Output tokens").fill("8")
    lose_the_answer(page, "dry_run=false", "Submit model")
    page.goto("about:blank")
    relay.is_down = False
    page.goto("/console/submit")
    expect(page.get_by_text("It is not known whether this was submitted")).to_be_visible()
    field(page, "Hugging Face token").fill("hf_typedAgain")
    lose_the_answer(page, "dry_run=false", "Submit model")
    expect_recovery(page)
    expect_status(page, "deployed")
    assert len(call("/models")) == 3

    lose_the_answer(page, "/evaluate", "Score again")
    until(lambda: count("scored") == 2)
    expect_recovery(page)
    expect(page.get_by_text("has taken the order")).to_be_visible()
    assert count("evaluate_requested") == 1

    lose_the_answer(page, "/deactivate", "Deactivate")
    expect_recovery(page)
    expect_status(page, "inactive")
    lose_the_answer(page, "/teardown", "Tear down", "Tear down")
    expect_recovery(page)
    expect_status(page, "torn down")
    expect(page.locator(".timeline").get_by_text("Teardown requested")).to_have_count(1)


def a_page_that_is_loaded_in_an_outage_says_so_and_goes_on(browser: Browser) -> None:
    relay.has_manager = False
    page = visit(browser, "chat")
    expect(page.locator(".banner")).to_contain_text("out of reach")
    expect_recovery(page)
    expect(field(page, "Message")).to_be_visible()

    relay.is_down = True
    say(page, "Anybody there?")
    expect(page.get_by_role("alert")).to_contain_text("did not answer")
    expect(page.locator(".banner")).to_be_in_viewport()
    expect_recovery(page)
    press(page, "Ask again")
    expect(page.locator("summary", has_text="1 candidate")).to_be_visible()


def a_list_follows_the_platform_also_after_back(browser: Browser) -> None:
    page = visit(browser, "submissions")
    expect(page.locator("tbody tr")).to_have_count(3)
    deploy({"model_repo": MODEL, "model_name": "meanwhile"})
    expect(page.locator("tbody tr").first).to_contain_text("meanwhile v4")
    report_when_restored(page)
    press(page, "meanwhile v4")
    press(page, "Deactivate")
    expect_status(page, "inactive")
    seen = go_back(page, "submissions")
    until(lambda: "inactive" in seen()["text"])


def a_mended_folder_is_a_new_submission_after_back(browser: Browser) -> None:
    shutil.copytree(MODEL, COPY)
    config = Path(COPY, "config.json")
    whole = config.read_text()
    config.write_text("{")
    page = visit(browser, "submit")
    field(page, "Repository").fill(COPY)
    field(page, "Output tokens").fill("8")
    report_when_restored(page)
    press(page, "Submit model")
    expect_status(page, "failed")
    config.write_text(whole)
    go_back(page, "submit", "button.primary")
    until(lambda: call("/models").get(f"{Path(COPY).name}_v2") == "deployed")


for _ in range(2):
    deploy({"model_repo": MODEL})
run_apart(
    a_vote_counts_once_whether_the_page_stays_or_is_loaded_again,
    a_form_is_submitted_once_and_orders_show_their_truth,
    a_page_that_is_loaded_in_an_outage_says_so_and_goes_on,
    a_list_follows_the_platform_also_after_back,
    a_mended_folder_is_a_new_submission_after_back,
)

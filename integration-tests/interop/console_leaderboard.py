"""The leaderboard, and what votes do to a model's page.

A further argument is an admin's key. Ada has four versions of a model, and there are two judges.
"""

import csv
import itertools
import re
import sys
from pathlib import Path

from console import PHONE, audit, call, expect_status, field, press, run_apart, visit
from playwright.sync_api import Browser, expect

ADMIN = sys.argv[3]
numbers = itertools.count()


def vote(a: int, b: int, winners: str) -> None:
    votes = [
        {"battle_id": str(number), "voter": str(number), "winner": {"t": "tie"}.get(it, it)}
        | {"model_a": f"tiny-llama_v{a}", "model_b": f"tiny-llama_v{b}"}
        | {"played_at": "2026-01-02T03:04:05Z"}
        for it, number in zip(winners, numbers, strict=False)
    ]
    assert call("/votes", {"votes": votes}, ADMIN)["counted"] == len(votes)


def it_opens_on_the_judge_until_people_vote(browser: Browser) -> None:
    page = visit(browser, "leaderboard")
    expect(page.locator(".heading")).to_contain_text("20 verdicts by critic")
    expect(page.locator(".standings tbody tr").first).to_contain_text("ada · 99K")
    press(page, "People")
    expect(page.get_by_text("Nothing is rated yet")).to_be_visible()


def a_models_page_follows_the_votes(browser: Browser) -> None:
    page = visit(browser, "submissions/tiny-llama_v3")
    expect(page.locator(".tile").first).to_contain_text("by reward model <i>acme/rm</i>")
    vote(1, 2, "aabt" * 10)
    vote(1, 3, "a" * 150 + "b" * 5)
    expect(page.locator(".tile").first).to_contain_text("by people")
    expect_status(page, "inactive")
    expect(page.locator(".timeline")).to_contain_text(
        "Retired by the votes surely worse than chat v1"
    )
    expect(page.locator(".reason")).to_contain_text("far more evidence than the")
    audit(page, "submission-retired")


def versions_are_told_apart_and_a_lucky_start_is_marked(browser: Browser) -> None:
    page = visit(browser, "leaderboard")
    vote(4, 1, "a")
    rows = page.locator(".standings tbody tr")
    expect(rows.first).to_contain_text(re.compile("chat v4.*too few battles.*temperature 0.4"))
    expect(rows.nth(1)).to_contain_text(re.compile("chat v1.*champion.*temperature 0.1"))
    span = "it => it.style.getPropertyValue('--high') - it.style.getPropertyValue('--low')"
    assert rows.nth(1).locator(".interval").evaluate(span) > 0.1
    length = round(call("/models/tiny-llama_v1")["mean_reply_characters"])
    expect(rows.nth(1).locator("td").nth(6)).to_have_text(str(length))
    turns = [{"sender": "user", "message": "Hi"}, {"sender": "Bot", "message": "Ho"}]
    call("/feedback/tiny-llama_v1", {"thumbs_up": True, "chat_history": turns})
    expect(rows.nth(1).locator("td").nth(5)).to_have_text("1 up, 0 down")
    expect(page.locator(".plot .point")).to_have_count(4)
    audit(page, "leaderboard")

    page.set_viewport_size(PHONE)
    expect(rows.last.get_by_text("inactive").first).to_be_visible()
    expect(page.locator(".matchups")).to_contain_text("20–10–10")
    page.get_by_role("group", name="Head to head").evaluate("it => it.scrollLeft = 999")
    assert page.locator(".matchups tbody th").first.bounding_box()["x"] >= 0


def a_filter_and_a_sort_last_and_are_exported(browser: Browser) -> None:
    page = visit(browser, "leaderboard")
    field(page, "Status").select_option("deployed")
    for _ in range(2):
        press(page, "Model")
    page.reload()
    expect(page.locator(".standings .name strong")).to_have_text(["chat v4", "chat v2", "chat v1"])
    with page.expect_download() as download:
        press(page, "Export CSV")
    rows = csv.DictReader(Path(download.value.path()).read_text().splitlines())
    assert [row["submission_id"][-1] for row in rows] == ["4", "2", "1"]
    field(page, "Filter").fill("TEMPERATURE 0.2")
    expect(page.locator(".standings .name strong")).to_have_text(["chat v2"])


def the_badge_stays_with_the_champion_on_a_judges_board(browser: Browser) -> None:
    page = visit(browser, "leaderboard?board=judged", None)
    expect(page.locator(".heading")).to_contain_text("20 verdicts by critic")
    rows = page.locator(".standings tbody tr")
    expect(rows.first).to_contain_text("chat v2")
    expect(rows.filter(has_text="champion")).to_contain_text("chat v1")
    expect(page.get_by_text("agrees with people")).to_be_visible()
    assert "temperature" not in page.content()
    audit(page, "leaderboard-judged")
    field(page, "Judge").select_option("reward model <i>acme/rm</i>")
    expect(page.locator(".matchups td strong")).to_have_text(["80%", "20%"])


def a_key_that_no_longer_works_is_told(browser: Browser) -> None:
    page = visit(browser, "leaderboard", "tk_noLongerAKey")
    expect(page.locator(".banner")).to_contain_text("you are now a guest")
    expect(page.locator(".standings")).to_be_visible()


run_apart(
    it_opens_on_the_judge_until_people_vote,
    a_models_page_follows_the_votes,
    versions_are_told_apart_and_a_lucky_start_is_marked,
    a_filter_and_a_sort_last_and_are_exported,
    the_badge_stays_with_the_champion_on_a_judges_board,
    a_key_that_no_longer_works_is_told,
)

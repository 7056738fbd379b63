"""An admin starts an experiment, reads its report, promotes its leader and erases it.

Further arguments: an admin's key, and the folders of a model and a reward model.
"""

import json
import re
import sys
from pathlib import Path

from console import (
    MARKUP,
    audit,
    call,
    choose_file,
    chromium,
    control,
    deploy,
    expect_status,
    field,
    press,
    relay,
    visit,
)
from playwright.sync_api import Page, expect

ADMIN, MODEL, REWARD = sys.argv[3:]
CHATS = [json.dumps({"prompt": f"{MARKUP} What comes after {it}?"}) for it in range(24)]


def fill_in(page: Page) -> None:
    press(page, "Start an experiment")
    field(page, "Other models").fill(MODEL)
    field(page, "Baseline").select_option("tiny-llama_v1")
    field(page, "Setting 1").select_option("temperature")
    field(page, "Values of setting 1").fill("0,5 1.5")
    field(page, "Setting 2").select_option("max_output_tokens")
    field(page, "Values of setting 2").fill("8")
    field(page, "Who compares").select_option("reward")
    field(page, "Reward model that judges").fill(REWARD)
    press(page, "Start the experiment")
    expect(page.get_by_role("alert")).to_contain_text("could be one number or two")
    field(page, "Values of setting 1").fill("0.5, 1.5")

    choose_file(page, "Choose a file of chats", "bad.jsonl", f"{CHATS[0]}\n{{}}".encode())
    expect(page.get_by_text("bad.jsonl")).to_be_visible()
    press(page, "Start the experiment")
    expect(page.get_by_role("alert")).to_contain_text("File of chats: line 2")
    # As Windows saves it, and larger than other bodies may be.
    saved = "\r\n".join(CHATS * 400).encode("utf-16")
    choose_file(page, "Choose a file of chats", "chats.jsonl", saved)
    card = {"name": "Mira", "description": "She keeps a light."}
    choose_file(page, "Choose a character card", "mira.json", json.dumps(card).encode())
    expect(page.get_by_text(re.compile(r"^(chats\.jsonl|mira\.json), "))).to_have_count(2)
    page.reload()
    expect(page.get_by_text(re.compile(r"^(chats\.jsonl|mira\.json), "))).to_have_count(2)
    expect(field(page, "Baseline")).to_have_value("tiny-llama_v1")
    audit(page, "new-experiment")


def start_it_once_though_the_answer_is_lost(page: Page) -> None:
    relay.lose_the_answer_to("/experiments")
    press(page, "Start the experiment")
    expect(page.get_by_text("It is not known whether")).to_be_visible()
    relay.is_down = False
    expect(page.locator(".race tbody tr")).to_have_count(3)
    expect(page.locator(".notice.warn")).to_contain_text("left out, as repeats")
    audit(page, "experiment-running")
    (started,) = call("/experiments", key=ADMIN)["experiments"]
    assert started["chats"] == len(CHATS)


def read_the_verdict(page: Page) -> None:
    expect(page.locator(".finding")).to_contain_text("model-labelled")
    expect(page.locator(".finding")).not_to_contain_text(re.compile(r"_v\d|=|--"))
    expect(page.locator(".race .interval")).to_have_count(3)
    expect(page.locator(".effects")).to_contain_text("temperature 1.5")
    expect(page.locator(".example").first).to_contain_text(MARKUP)
    audit(page, "experiment")
    with page.expect_download() as download:
        press(page, "Save the report")
    assert 'id="tiltyard-report"' in Path(download.value.path()).read_text()


def promote_and_erase(page: Page) -> None:
    press(page, "Promote the leader")
    press(page, "Promote")
    expect(page.locator(".finding")).to_contain_text("is the champion now")
    expect(control(page, "Promote the leader")).to_be_disabled()
    (ended,) = call("/experiments", key=ADMIN)["experiments"]
    assert call("/ratings")["champion"] == ended["contenders"][0]["submission_id"]
    press(page, "Erase")
    press(page, "Erase")
    expect_status(page, "erased")
    expect(page.locator(".example")).to_have_count(0)
    page.get_by_role("link", name="Experiments").press("Enter")
    expect(page.locator("tbody .badge")).to_have_text(["erased"])
    audit(page, "experiments")


deploy({"model_repo": MODEL}, ADMIN)
with chromium() as browser:
    admin = visit(browser, "", ADMIN)
    for step in (
        fill_in,
        start_it_once_though_the_answer_is_lost,
        read_the_verdict,
        promote_and_erase,
    ):
        step(admin)

"""A developer submits each kind of model, talks to it, and tears it down.

Further arguments: an admin's key, a model's folder, a reward model's, and an endpoint's spec.
"""

import json
import re
import sys

from console import (
    ADA,
    MARKUP,
    audit,
    call,
    chromium,
    control,
    expect_status,
    field,
    press,
    relay,
    say,
    unfold,
    visit,
)
from playwright.sync_api import Page, expect

ADMIN, MODEL, REWARD, ENDPOINT = sys.argv[3:]


def sign_in(page: Page) -> None:
    field(page, "Key").fill("wrong")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("not a key that works here")
    audit(page, "sign-in")
    page.goto(f"/console/#key={ADA}")
    expect(page.get_by_role("dialog")).to_be_visible()
    press(page, "Sign in")
    expect(page.locator(".account")).to_contain_text("ada")
    expect(page.get_by_text("Which model should you ship?")).to_be_visible()
    assert page.url == f"{relay.url}/console/" and page.context.cookies() == []


def see_every_page_empty(page: Page) -> None:
    for path, text in {
        "experiments": "Which model should you ship?",
        "leaderboard": "No models yet",
        "battle": "Sit by the stove",
        "chat": "None of your models is deployed",
        "nowhere": "There is nothing here",
        "submissions/none_v1": "This page cannot be shown",
        "submissions": "Nothing has been submitted yet",
    }.items():
        page.goto(f"/console/{path}")
        expect(page.locator("main")).to_contain_text(text)
        audit(page, f"empty-{path.replace('/', '-')}")


def mend_a_form(page: Page) -> None:
    press(page, "Submit a model")
    press(page, "Submit model")
    expect(page.get_by_role("alert")).to_contain_text("Repository: is empty")
    field(page, "Repository").fill(MODEL)
    field(page, "Name").fill(MARKUP)
    field(page, "Reward model").fill(REWARD)
    field(page, "Prompt format").select_option("vicuna")
    field(page, "Temperature").fill("0,7")
    field(page, "Best of").fill("1,024")
    press(page, "Preview")
    expect(page.get_by_role("alert")).to_contain_text("Best of: “1,024” is not a whole number")
    field(page, "Best of").fill("8")
    field(page, "Output tokens").fill("8")

    unfold(page, "More settings")
    field(page, "Presence penalty").fill("9")
    unfold(page, "More settings")
    press(page, "Submit model")
    expect(page.get_by_role("alert")).to_contain_text("Presence penalty: 9 is out of range")
    expect(field(page, "Presence penalty")).to_be_focused()
    audit(page, "submit-refused")
    field(page, "Presence penalty").fill("0.5")
    field(page, "Stopping words").fill("\\n\n###")


def preview(page: Page) -> None:
    with relay.holding("dry_run=true"):
        press(page, "Preview")
        field(page, "Repository").fill(f"{MODEL} ")
    expect(page.get_by_text("The form has changed meanwhile")).to_be_visible()
    expect(page.locator("pre")).to_have_count(0)
    press(page, "Preview")
    expect(page.locator("pre").first).to_contain_text("### Instruction:")
    expect(page.locator(".previewed > *").first).to_be_in_viewport()
    audit(page, "submit")


def submit(page: Page) -> None:
    press(page, "Submit model")
    expect_status(page, "deployed")
    expect(page.get_by_role("heading", level=1)).to_have_text(f"{MARKUP} v1")
    expect(page.get_by_role("log")).to_contain_text("status is now deployed")
    expect(page.locator(".timeline [data-state=done]")).to_have_count(4)
    expect(page.locator(".percentiles")).to_contain_text("p99")
    expect(page.locator(".scores")).to_contain_text("How surely a reply conveys a fact")
    unfold(page, "Samples: ")
    page.locator("summary", has_text=re.compile(r"^1\. ")).press("Enter")
    truth = call("/models/tiny-llama_v1/scores")["conversations"][0]["exchanges"][0]["truth"]
    expect(page.get_by_text(f"Judged against: “{truth}”")).to_be_visible()
    audit(page, "submission")
    params = call("/models/tiny-llama_v1")["generation_params"]
    assert (params["temperature"], params["stopping_words"]) == (0.7, ["\n", "###"]), params


def fail_then_resubmit(page: Page) -> None:
    press(page, "Resubmit model")
    expect(field(page, "Prompt format")).to_have_value("vicuna")
    expect(field(page, "Hugging Face token")).to_be_visible()
    expect(field(page, "Revision")).to_be_visible()
    field(page, "Style").select_option("Inventive")
    for choice in ("chat_template", "custom"):
        field(page, "Prompt format").select_option(choice)
    expect(field(page, "Bot's turn")).to_have_value(r"{bot_name}: {message}\n")
    field(page, "Response").fill(r"\n{bot_name} says:")
    # A language model is no reward model.
    field(page, "Reward model").fill(MODEL)
    press(page, "Submit model")
    expect_status(page, "failed")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("Quantizing failed.*What to do"))
    audit(page, "submission-failed")
    first, second = (call(f"/models/tiny-llama_v{it}")["generation_params"] for it in (1, 2))
    assert second == first | {"temperature": 1.1, "min_p": 0.05}, (first, second)

    press(page, "Resubmit model")
    field(page, "Reward model").fill("")
    unfold(page, "More settings")
    field(page, "Stopping words").fill("")
    page.locator("summary", has_text="Templates").first.press("Enter")
    field(page, "User's turn").fill(r"{user_name} speaks\n")
    press(page, "Submit model")
    expect_status(page, "deployed")
    expect(page.locator(".notice.warn")).to_contain_text(re.compile("User's turn.*{message}"))
    expect(page.locator(".heading")).to_contain_text("temperature 1.1")
    assert call("/models/tiny-llama_v3")["generation_params"]["stopping_words"] == []


def chat(page: Page) -> None:
    press(page, "Chat")
    field(page, "Model").select_option("tiny-llama_v1")
    assert page.url.endswith("?model=tiny-llama_v1")
    say(page, MARKUP)
    unfold(page, "8 candidates")
    scores = [float(text) for text in page.locator(".score").all_inner_texts()]
    assert len(scores) == 8 and scores == sorted(scores, reverse=True), scores
    expect(page.locator(".own .said")).to_have_text(MARKUP)
    expect(page.locator("pre").first).to_contain_text("### Response:")
    audit(page, "chat")


def retire(page: Page) -> None:
    page.get_by_role("link", name="Submissions").press("Enter")
    expect(page.locator("tbody .badge")).to_have_text(["deployed", "failed", "deployed"])
    expect(page.locator(".differences").last).to_contain_text("temperature 0.7")
    audit(page, "submissions")
    press(page, f"{MARKUP} v1")
    place = control(page, "Tear down").bounding_box()
    for order, status in (("Deactivate", "inactive"), ("Redeploy", "deployed")):
        press(page, order)
        expect_status(page, status)
        expect(control(page, order)).to_be_focused()
        assert control(page, "Tear down").bounding_box() == place
    press(page, "Tear down")
    press(page, "Tear down")
    expect_status(page, "torn down")


def submit_an_endpoint_and_a_blend(page: Page) -> None:
    endpoint = json.loads(ENDPOINT)["endpoint"]
    page.goto("/console/submit")
    press(page, "Reset the form")
    field(page, "Kind").select_option("endpoint")
    field(page, "Address").fill(endpoint["url"])
    field(page, "Model at that address").fill(endpoint["model"])
    field(page, "API key").fill(endpoint["api_key"])
    press(page, "Preview")
    expect(page.locator(".previewed")).to_contain_text("prod_v1")
    audit(page, "submit-endpoint")
    press(page, "Submit model")
    expect_status(page, "not admitted")
    assert endpoint["api_key"] not in page.evaluate("JSON.stringify(localStorage)")
    press(page, "Chat")
    say(page, "Who are you?")
    expect(page.locator(".turn").last).to_contain_text("I am prod")

    admin = visit(page.context.browser, "submissions/prod_v1", ADMIN)
    press(admin, "Admit")
    press(admin, "Admit")
    expect_status(admin, "deployed")
    audit(admin, "submission-endpoint")
    admin.close()

    page.goto("/console/submit")
    field(page, "Kind").select_option("blend")
    for member in ("prod v1", f"{MARKUP} v3"):
        field(page, member).press("Space")
    audit(page, "submit-blend")
    press(page, "Submit model")
    expect_status(page, "deployed")
    expect(page.locator(".facts", has_text="Members")).to_contain_text("prod v1")


with chromium() as browser:
    developer = visit(browser, "submissions", None)
    for step in (
        sign_in,
        see_every_page_empty,
        mend_a_form,
        preview,
        submit,
        fail_then_resubmit,
        chat,
        retire,
        submit_an_endpoint_and_a_blend,
    ):
        step(developer)

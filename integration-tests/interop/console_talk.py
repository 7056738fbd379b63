"""Chats, battles and characters, which must never be lost, and the layout of replies.

Further arguments: bob's key and a model's folder. Guests may only vote, twice a minute.
"""

import base64
import json
import random
import re
import struct
import sys
import zlib

from console import (
    ADA,
    MARKUP,
    PHONE,
    audit,
    call,
    choose_file,
    control,
    deploy,
    field,
    press,
    relay,
    run_apart,
    say,
    unfold,
    visit,
)
from playwright.sync_api import Browser, Page, expect

BOB, MODEL = sys.argv[3:]
LORE = {"entries": [{"keys": ["lamp"], "content": "The lamp burns whale oil."}]}
CARD = {"name": "Mira", "description": "{{char}} keeps a light.", "first_mes": "Come in, {{user}}."}
NAMELESS = {"preset": "empty", "memory_template": "{memory}\n"}
LAY_OUT = """async (texts) => {
  const { markdown } = await import("/assets/markdown.js");
  const { h } = await import("/assets/dom.js");
  return texts.map((text) => h("div", markdown(text))).map((it) => [it.getHTML(), it.textContent]);
}"""


def picture(card: object) -> bytes:
    """Of noise, so that it is larger than the body of a battle may be."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    rows = b"".join(b"\0" + random.Random(row).randbytes(1500) for row in range(1500))
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        [
            chunk(b"IHDR", struct.pack(">IIBBBBB", 1500, 1500, 8, 0, 0, 0, 0)),
            chunk(b"IDAT", zlib.compress(rows)),
            chunk(b"tEXt", b"chara\0" + base64.b64encode(json.dumps(card).encode())),
            chunk(b"IEND", b""),
        ]
    )


def expect_replies(page: Page, count: int) -> None:
    expect(page.locator(".turn summary")).to_have_count(count)


def a_reply_is_streamed_and_a_hung_one_loses_no_message(browser: Browser) -> None:
    page = visit(browser, f"chat?model={FIRST}")
    with relay.holding("/chat", before=b"event: reply"):
        say(page, "First")
        expect(page.locator(".turn", has_text="Writing").locator(".said")).not_to_be_empty()
        say(page, "Second")
        press(page, "Stop")
    expect(page.locator(".own .said")).to_have_text(["First"])
    expect(field(page, "Message")).to_have_value("Second")
    press(page, "Edit my message")
    expect(field(page, "Message")).to_have_value("First\nSecond")
    page.keyboard.press("Enter")
    expect_replies(page, 1)
    expect(page.locator(".turn").last).to_be_in_viewport()
    expect(field(page, "Message")).to_be_focused()


def characters_chats_and_drafts_last_until_signing_out(browser: Browser) -> None:
    page = visit(browser, f"chat?model={FIRST}")
    press(page, "New")
    for label, text in {"Name": "灯" * 45, "Persona": "A ghost.", "Greeting": "Boo."}.items():
        field(page, label).fill(text)
    say(page, "A long paste. " * 5000)
    expect_replies(page, 1)
    field(page, "Persona").fill("A kind ghost.")
    field(page, "Message").fill("A draft")
    field(page, "Character").select_option(label="Pixel")
    expect_replies(page, 0)
    page.reload()
    field(page, "Character").select_option(label="灯" * 45)
    expect_replies(page, 1)
    expect(field(page, "Message")).to_have_value("A draft")
    unfold(page, "Edit the character")
    expect(field(page, "Persona")).to_have_value("A kind ghost.")

    for name, counts in (("Thumbs up", [1, 0]), ("Thumbs down", [0, 1]), ("Thumbs down", [0, 0])):
        press(page, name)
        expect(control(page, name)).to_have_attribute("aria-pressed", str(any(counts)).lower())
        stored = call(f"/feedback/{FIRST}")
        assert [stored["thumbs_up"], stored["thumbs_down"]] == counts

    page.goto("/console/experiments/new")
    field(page, "Hugging Face token").fill("hf_neverKept")
    choose_file(page, "Choose a file of chats", "private.jsonl", b"{}")
    expect(page.get_by_text("private.jsonl")).to_be_visible()
    stored = page.evaluate("JSON.stringify(localStorage)")
    assert "A kind ghost" in stored and "hf_neverKept" not in stored
    page.get_by_role("button", name="Sign out").press("Enter")
    expect(page.get_by_role("link", name="Sign in")).to_be_visible()
    assert "ghost" not in page.evaluate("JSON.stringify(localStorage)")
    assert page.evaluate("indexedDB.databases()") == []


def a_second_tab_does_not_write_over_a_reply(browser: Browser) -> None:
    first = visit(browser, f"chat?model={FIRST}")
    with relay.holding("/chat", before=b"event: reply"):
        say(first, "Hello")
        second = first.context.new_page()
        second.goto(first.url)
        expect(second.locator(".own")).to_have_count(1)
    expect_replies(first, 1)
    field(second, "Message").fill("A draft")
    second.reload()
    expect_replies(second, 1)


def a_card_brings_its_character_and_its_lore(browser: Browser) -> None:
    page = visit(browser, f"chat?model={FIRST}")
    choose_file(page, "Import a card", "notes.txt", b"No card")
    expect(page.get_by_role("alert")).to_contain_text("export the card as PNG or JSON")
    choose_file(page, "Import a card", "mira.png", picture(CARD | {"character_book": LORE}))
    expect(page.locator(".turn")).to_contain_text("Come in, User.")
    say(page, "Is the lamp lit?")
    expect(page.locator(".turn pre")).to_contain_text(re.compile(r"Mira keeps a light.\s+The lamp"))


def a_model_that_cannot_answer_is_explained(browser: Browser) -> None:
    page = visit(browser, f"chat?model={FIRST}", BOB)
    expect(page.locator(".notice")).to_contain_text("tiny-llama v1 is another developer's")


def typing_and_scrolling_cast_no_vote(browser: Browser) -> None:
    page = visit(browser, "", None)
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(["Battle"])
    choose_file(page, "Import a card", "mira.json", json.dumps(CARD).encode("utf-16"))
    expect(page.locator(".turn")).to_contain_text("Come in, User.")
    with relay.holding("/battles"):
        say(page, "Hello")
        page.keyboard.type("a ")
    expect(page.get_by_text("Hidden until you vote")).to_have_count(2)
    page.keyboard.type("tab 123\n")
    for key in ("ArrowDown", "ArrowLeft", "ArrowRight"):
        page.keyboard.press(key)
    assert "tiny-llama" not in page.content()
    audit(page, "battle")
    page.reload()
    expect(field(page, "Message")).to_have_value("a tab 123")
    assert not any("/vote" in path for path in relay.posts)

    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    expect(page.locator(".side.won .letter")).to_have_text("B")
    expect(page.locator(".sides")).to_contain_text("tiny-llama v2")
    expect(field(page, "Message")).to_be_focused()
    audit(page, "battle-decided")

    page.get_by_role("link", name="Sign in").press("Enter")
    field(page, "Key").fill(ADA)
    page.keyboard.press("Enter")
    expect(page.locator(".account")).to_contain_text("ada")
    expect(page.get_by_text("Your vote is counted.")).to_be_visible()


def a_battle_goes_on_past_a_refused_vote_and_past_its_limit_of_bytes(browser: Browser) -> None:
    page = visit(browser, "battle", None)
    page.set_viewport_size(PHONE)
    refused, turns = page.get_by_role("alert"), 0
    while turns < 3 or not refused.count():
        if refused.count():
            press(page, "Go on from B")
        say(page, "Long. " * 1200)
        press(page, "A is better")
        expect(refused.or_(page.get_by_text("Your vote is counted."))).to_be_visible()
        turns += 1
    expect(refused).to_contain_text("The vote was not counted")
    expect(page.get_by_text("its start was left out")).to_be_visible()
    press(page, "Go on from B")
    expect(page.get_by_text("You did not vote.")).to_be_visible()
    expect(page.locator(".own")).to_have_count(turns)


def replies_are_laid_out_and_never_become_markup(browser: Browser) -> None:
    page = visit(browser, "battle", None)
    cases = {
        "One\ntwo\r\n\r\n*waves* **hi** ***all*** `a*b*`": "<p>One\ntwo</p><p><em>waves</em> "
        "<strong>hi</strong> <strong><em>all</em></strong> <code>a*b*</code></p>",
        "2*3*4 and snake_case_name * alone *": "<p>2*3*4 and snake_case_name * alone *</p>",
        "# Title\n- a\n3. b": "<p><strong>Title</strong></p><ul><li>a</li></ul>"
        '<ol><li value="3">b</li></ol>',
        "```py\n*x*\n\n<b>": "<pre>*x*\n\n&lt;b&gt;</pre>",
        "[a](javascript:b)": "<p>[a](javascript:b)</p>",
    }
    assert [html for html, _ in page.evaluate(LAY_OUT, list(cases))] == list(cases.values())

    pieces = ["*", "**", "_", "`", "\n", "\n```\n", "- ", "# ", " ", "é", "word", MARKUP, "</p>"]
    seeded = random.Random(0)
    texts = ["".join(seeded.choices(pieces, k=seeded.randrange(30))) for _ in range(3000)]
    texts = [text for text in texts if not re.search("```[^\n]", text)] + ["**a " * 8000]
    for text, (html, shown) in zip(texts, page.evaluate(LAY_OUT, texts), strict=True):
        assert set(re.findall("</?([^>]*)>", html)) <= {
            "p",
            "em",
            "strong",
            "code",
            "pre",
            "ul",
            "li",
        }
        assert re.sub(r"[\s*_`#-]", "", shown) == re.sub(r"[\s*_`#-]", "", text), text


FIRST = deploy({"model_repo": MODEL, "formatter": NAMELESS})
deploy({"model_repo": MODEL})
run_apart(
    a_reply_is_streamed_and_a_hung_one_loses_no_message,
    characters_chats_and_drafts_last_until_signing_out,
    a_second_tab_does_not_write_over_a_reply,
    a_card_brings_its_character_and_its_lore,
    a_model_that_cannot_answer_is_explained,
    typing_and_scrolling_cast_no_vote,
    a_battle_goes_on_past_a_refused_vote_and_past_its_limit_of_bytes,
    replies_are_laid_out_and_never_become_markup,
)

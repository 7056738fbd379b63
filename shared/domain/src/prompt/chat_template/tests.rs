use proptest::prelude::*;

use super::*;
use crate::{
    chat::ChatRequest,
    prompt::{
        RenderError, Templates,
        tests::{chat, formatter, typed_only},
    },
};

const TURNS: &str = "{% for m in messages %}<{{ m.role[0] }}>{{ m.content | trim }}{% endfor %}<a>";
const NO_SYSTEM: &str =
    "{% if messages[0].role == 'system' %}{{ raise_exception('no system') }}{% endif %}";
const ALTERNATING: &str = "{% for m in messages | rejectattr('role', 'eq', 'system') %}\
    {% if (m.role == 'user') != loop.index is odd %}{{ raise_exception('alternate') }}{% endif %}\
    {% endfor %}";

fn load(source: &str) -> Result<ChatTemplate, TemplateError> {
    let tokens = [("bos_token".to_owned(), "^".to_owned())];
    ChatTemplate::new(source, tokens.into(), || SystemTime::UNIX_EPOCH)
}

fn render(source: &str, chat: &ChatRequest, window: usize) -> Result<Text, RenderError> {
    let templates = Templates { preset: Some("chat_template".to_owned()), ..Templates::default() };
    let (formatter, count) = (formatter(&templates).unwrap(), |text: &Text| text.chars().count());
    Ok(formatter.render(chat, Some(&load(source)?), window, &count)?.text)
}

#[test]
fn a_chat_is_bent_only_as_far_as_the_template_demands() {
    let mut chat = chat("mem", "ex", &["hi", "one"]);
    chat.chat_history.push(crate::chat::Message::new("user", "two"));
    let skips_system = TURNS.replace("in messages", "in messages if m.role != 'system'");
    for (source, expected, warnings) in [
        (TURNS.to_owned(), "<s>mem\n\nex<a>hi<u>one<u>two<a>", 0),
        (format!("{NO_SYSTEM}{TURNS}"), "<u>mem\n\nex<a>hi<u>one<u>two<a>", 1),
        (skips_system, "<u>mem\n\nex<a>hi<u>one<u>two<a>", 1),
        (format!("{ALTERNATING}{TURNS}"), "<s>mem\n\nex<u><a>hi<u>one\n\ntwo<a>", 1),
        (format!("{NO_SYSTEM}{ALTERNATING}{TURNS}"), "<u>mem\n\nex<a>hi<u>one\n\ntwo<a>", 2),
    ] {
        assert_eq!(&*render(&source, &chat, 512).unwrap(), expected);
        assert_eq!(load(&source).unwrap().warnings().len(), warnings, "{source}");
    }
    assert_eq!(&*render(TURNS, &ChatRequest::default(), 512).unwrap(), "<u><a>");
}

#[test]
fn truncation_keeps_the_turns_in_an_order_that_the_template_takes() {
    let (source, chat) =
        (format!("{ALTERNATING}{TURNS}"), chat("m", "ex", &["ab", "cd", "efgh", "ij"]));
    for (window, expected) in [
        (36, "<s>m\n\nex<u><a>ab<u>cd<a>efgh<u>ij<a>"),
        (31, "<s>m<u>cd<a>efgh<u>ij<a>"),
        (23, "<s>m<u><a>efgh<u>ij<a>"),
        (21, "<s>m<u>ij<a>"),
    ] {
        assert_eq!(&*render(&source, &chat, window).unwrap(), expected);
    }
    let long = self::chat("", "", &["a"; 100_000]);
    assert_eq!(&*render(TURNS, &long, 11).unwrap(), "<a>a<u>a<a>");
}

#[test]
fn what_transformers_adds_to_jinja_is_there() {
    let source = "{{ bos_token }}{{ strftime_now('%d %b %Y') }}\r\n  {% for m in messages %}\n\
        {%- generation %}{{ m['content'].strip() }}{% endgeneration -%} {% endfor %}\
        {{ tools is none and add_generation_prompt and 'x' }}\n";
    assert_eq!(&*render(source, &chat("", "", &[" hi "]), 512).unwrap(), "^01 Jan 1970\nhix");
}

#[test]
fn a_template_that_cannot_work_is_refused_when_it_is_loaded() {
    let (open, close) = ("[".repeat(50), "]".repeat(50));
    let nesting = format!(
        "{{% set n = namespace(s=1) %}}{{% for _ in range(9999) %}}{{% set n.s = {open}n.s{close} %}}{{% endfor %}}"
    );
    let doubling = "{% set n = namespace(s='x') %}{% for _ in range(60) %}{% set n.s = n.s ~ n.s %}{% endfor %}";
    for (source, cause) in [
        (
            "{% for _ in range(9999) %}{% for _ in range(9999) %}{% endfor %}{% endfor %}",
            "more work",
        ),
        (doubling, "more work"),
        ("{{ 'x' * 90000000 }}", "more work"),
        ("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}", "recursion"),
        (&format!("{{{{ {}1 }}}}", "(".repeat(50_000)), "recursion"),
        (&format!("{{{{ {}1 }}}}", "-".repeat(65_000)), "leaves the messages out"),
        (&format!("{{{{ a{} }}}}", ".a".repeat(32_000)), "undefined"),
        (&nesting, "more work"),
        (&"x".repeat(200_000), "more than 65536 bytes"),
        ("{% include '/etc/hostname' %}", "not found"),
        ("{% if %}", "syntax error"),
        ("Hello", "leaves the messages out"),
    ] {
        let error = load(source).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_refusal_is_reported_rather_than_avoided_by_dropping_turns() {
    let source = format!(
        "{{% if messages | length > 5 %}}{{{{ raise_exception('too many') }}}}{{% endif %}}{TURNS}"
    );
    let error = render(&source, &chat("", "", &["a"; 8]), 512).unwrap_err().to_string();
    assert!(error.contains("too many"), "{error}");
}

#[test]
fn a_template_that_edits_words_is_a_warning() {
    let warnings = load(&TURNS.replace("trim", "replace('number', 'NUMBER')")).unwrap().warnings();
    assert!(warnings[0].contains("rewrites"), "{warnings:?}");
}

#[test]
fn thinking_is_turned_off_or_else_is_a_warning() {
    let optional = format!("{TURNS}{{{{ '<think>' if enable_thinking is not false }}}}");
    assert_eq!(&*render(&optional, &chat("", "", &["hi"]), 512).unwrap(), "<a>hi<a>");
    assert_eq!(load(&optional).unwrap().warnings(), [""; 0]);
    let warnings = load(&format!("{TURNS}<think>\n\n")).unwrap().warnings();
    assert!(warnings[0].contains("thoughts"), "{warnings:?}");
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_message_comes_through_whole_and_known_as_typed(message in "[<>aé{}%\u{fdd0} \n]{0,20}") {
        let (text, message) = (render(TURNS, &chat("", "", &[&message]), 512).unwrap(), message.trim());
        prop_assert_eq!(&*text, format!("<a>{message}<a>"));
        prop_assert_eq!(typed_only(&text), format!("...{}...", message.replace([' ', '\n'], ".")));
    }
}

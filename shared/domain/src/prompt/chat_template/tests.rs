use proptest::prelude::*;

use super::*;
use crate::{
    chat::ChatRequest,
    prompt::{
        Formatter, RenderError, Templates,
        tests::{characters, chat, formatter, typed_only},
    },
};

const TURNS: &str = "{% for m in messages %}<{{ m.role[0] }}>{{ m.content | trim }}{% endfor %}<a>";
const NO_SYSTEM: &str =
    "{% if messages[0].role == 'system' %}{{ raise_exception('no system') }}{% endif %}";
const ALTERNATING: &str = "{% for m in messages | rejectattr('role', 'eq', 'system') %}\
    {% if (m.role == 'user') != loop.index is odd %}{{ raise_exception('alternate') }}{% endif %}\
    {% endfor %}";

fn load(source: &str) -> Result<ChatTemplate, TemplateError> {
    let named = [("bos_token".to_owned(), "^".to_owned())].into();
    ChatTemplate::new(source, SpecialTokens { named, initials: ['<'].into() }, || {
        SystemTime::UNIX_EPOCH
    })
}

fn own() -> Formatter {
    formatter(&Templates { preset: Some("chat_template".to_owned()), ..Templates::default() })
        .unwrap()
}

fn render(source: &str, chat: &ChatRequest, window: usize) -> Result<Text, RenderError> {
    Ok(own().render(chat, Some(&load(source)?), characters(window))?.text)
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
fn a_template_can_match_words_and_what_could_start_a_control_token_stays_typed() {
    let source = TURNS.replace("m.content | trim", "m.content.split('</think>')[-1].lstrip()");
    let text =
        render(&source, &chat("", "", &["<think>hm</think>\n\nHi", "a <u> b"]), 512).unwrap();
    assert_eq!((&*text, &*typed_only(&text)), ("<a>Hi<u>a <u> b<a>", "..........<......."));
}

#[test]
fn thoughts_that_a_template_keeps_are_closed_by_its_own_tag() {
    let kept = "m.content.split('</think>')[0].rstrip() ~ '</think>'";
    let text =
        render(&TURNS.replace("m.content | trim", kept), &chat("", "", &["<hm\n</think>Hi"]), 512)
            .unwrap();
    assert_eq!((&*text, &*typed_only(&text)), ("<a><hm</think><a>", "...<............."));
}

#[test]
fn a_template_that_guards_its_tools_renders_without_any() {
    let source = format!(
        "{{% if tools is iterable and tools | length > 0 %}}T{{% endif %}}{{{{ 'N' if tools is none }}}}{TURNS}"
    );
    assert_eq!(&*render(&source, &chat("", "", &["hi"]), 512).unwrap(), "N<a>hi<a>");
}

#[test]
fn a_template_that_only_needs_a_user_somewhere_gets_the_turns_as_they_are() {
    let source = format!(
        "{{% if 'user' not in messages | map(attribute='role') %}}{{{{ raise_exception('no query') }}}}{{% endif %}}{TURNS}"
    );
    let mut chat = chat("m", "", &["hi"]);
    assert_eq!(&*render(&source, &chat, 512).unwrap(), "<s>m<u><a>hi<a>");
    chat.chat_history.extend(["one", "two"].map(|text| crate::chat::Message::new("user", text)));
    assert_eq!(&*render(&source, &chat, 512).unwrap(), "<s>m<a>hi<u>one<u>two<a>");
}

#[test]
fn replies_are_closed_as_in_training_after_a_chat_that_is_cut_once_for_all() {
    let source = "{% for m in messages %}<{{ m.role[0] }}>{{ m.content }}.{% endfor %}\
        {{ '<a>' if add_generation_prompt }}{{ '!' if enable_thinking is defined }}";
    let (template, chat) = (load(source).unwrap(), chat("", "", &["old", "new"]));
    let texts = |window| {
        let all = own().render_answered(&chat, &["a", "long"], Some(&template), characters(window));
        Vec::from_iter(all.unwrap().into_iter().map(|one| String::from(one.text)))
    };
    assert_eq!(texts(22), ["<a>old.<u>new.<a>a.", "<a>old.<u>new.<a>long."]);
    assert_eq!(texts(21), ["<u>new.<a>a.", "<u>new.<a>long."]);
}

#[test]
fn thinking_is_off_unless_it_is_asked_for_even_where_a_template_has_no_switch() {
    let prompts = |source: &str| {
        let off = load(source).unwrap();
        [off.with_thinking(), off].map(|template| {
            let rendered = own().render(&chat("", "", &["hi"]), Some(&template), characters(512));
            (String::from(rendered.unwrap().text), template.warnings().len(), template.can_think())
        })
    };
    let [on, off] = prompts(&format!("{TURNS}{{{{ '<think>' if enable_thinking is not false }}}}"));
    assert_eq!((&*on.0, off), ("<a>hi<a><think>", ("<a>hi<a>".to_owned(), 0, true)));
    let [on, off] = prompts(&format!("{TURNS}<think>\n\n"));
    assert_eq!((&*on.0, on.1), ("<a>hi<a><think>\n", 0));
    assert_eq!(off, ("<a>hi<a><think>\n\n</think>\n\n".to_owned(), 1, true));
    assert!(!prompts(TURNS)[1].2);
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

#[test]
fn each_preset_as_a_chat_template_writes_what_the_preset_does_after_one_begin_token() {
    let odd = Some("{{% \"'\\ {message} \u{1}é}}}}\r\n".to_owned());
    let chat = chat("A smith.\n", "", &["Hm.", " {{ 1 }} ", "Yes.", "Why?"]);
    for preset in ["pygmalion", "vicuna", "chatml", "llama3"] {
        let given = Templates {
            preset: Some(preset.to_owned()),
            user_template: odd.clone(),
            ..Templates::default()
        };
        let formatter = formatter(&given).unwrap();
        let expected = String::from(formatter.render(&chat, None, characters(999)).unwrap().text);
        let template = load(&formatter.to_chat_template(Some("<|")).unwrap()).unwrap();
        let written = own().render(&chat, Some(&template), characters(999)).unwrap().text;
        assert_eq!(written.strip_prefix("<|"), Some(expected.trim_start_matches("<|")), "{preset}");
    }
}

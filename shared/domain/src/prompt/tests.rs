use proptest::prelude::*;

use super::*;
use crate::chat::{Dropped, Message};

pub(super) fn formatter(templates: &Templates) -> Result<Formatter, Problems> {
    let mut problems = Problems::default();
    Formatter::parse(templates, "", &mut problems).ok_or(problems)
}

/// A window in which each character is a token.
pub(super) fn characters(max_tokens: usize) -> Window<'static> {
    Window { max_tokens, count_tokens: &|text| text.chars().count(), overflow: Overflow::Cut }
}

fn render(chat: &ChatRequest, window: usize, by_message: bool) -> Result<String, RenderError> {
    Ok(fit(chat, window, by_message)?.text.into())
}

fn fit(chat: &ChatRequest, window: usize, by_message: bool) -> Result<Rendered, RenderError> {
    bracketed(by_message).render(chat, None, characters(window))
}

/// Two characters of markup around each part.
fn bracketed(by_message: bool) -> Formatter {
    let templates = Templates {
        preset: None,
        memory_template: Some("[{memory}]".to_owned()),
        prompt_template: Some("({prompt})".to_owned()),
        bot_template: Some("<{message}>".to_owned()),
        user_template: Some("{{{message}}}".to_owned()),
        response_template: Some("<".to_owned()),
        truncate_by_message: Some(by_message),
    };
    formatter(&templates).unwrap()
}

/// The turns alternate, the bot's first.
pub(super) fn chat(memory: &str, prompt: &str, turns: &[&str]) -> ChatRequest {
    let senders = ["Bot", Message::USER].into_iter().cycle();
    ChatRequest {
        memory: memory.to_owned(),
        prompt: prompt.to_owned(),
        chat_history: senders.zip(turns).map(|(sender, text)| Message::new(sender, text)).collect(),
        ..ChatRequest::default()
    }
}

#[test]
fn templates_that_are_left_out_are_pygmalions_and_content_is_not_scanned_again() {
    let formatter = formatter(&Templates::default()).unwrap();
    let text = formatter.render(&chat("Kind", "", &["Hi", "{bot_name}?"]), None, characters(512));
    assert_eq!(
        &*text.unwrap().text,
        "Bot's Persona: Kind\n####\n\n<START>\nBot: Hi\nYou: {bot_name}?\nBot:"
    );
}

#[test]
fn parts_give_way_in_order_as_the_window_shrinks() {
    let chat = chat("mem", "pqrs", &["abcd", "efgh", "ijkl", "mnop"]);
    for (window, expected) in [
        (36, "[mem](pqrs)<abcd>{efgh}<ijkl>{mnop}<"),
        (34, "[mem](rs)<abcd>{efgh}<ijkl>{mnop}<"),
        (30, "[mem]()<cd>{efgh}<ijkl>{mnop}<"),
        (28, "[mem](){efgh}<ijkl>{mnop}<"),
        (14, "[mem](){mnop}<"),
        (12, "[m](){mnop}<"),
        (8, "[](){p}<"),
    ] {
        assert_eq!(render(&chat, window, false).unwrap(), expected);
    }
    assert_eq!(render(&chat, 7, false), Err(RenderError::WindowTooSmall { max_tokens: 7 }));
}

#[test]
fn memory_keeps_half_the_window_and_loses_its_end() {
    let text = render(&chat("abcdefghijklmnop", "", &[]), 20, false);
    assert_eq!(text.unwrap(), "[abcdefgh]()<");
}

#[test]
fn in_a_large_window_the_memory_leaves_the_history_only_2048_tokens() {
    let dropped =
        |memory, window| fit(&chat(&"m".repeat(memory), "", &[]), window, true).unwrap().dropped;
    assert_eq!(
        [dropped(3000, 4096), dropped(6000, 8192), dropped(7000, 8192)].map(|it| it.memory_chars),
        [954, 0, 858]
    );
}

#[test]
fn a_window_that_refuses_keeps_the_memory_and_the_latest_turn_whole() {
    let chat = chat("a long memory", "", &["abcd", "efgh"]);
    let render = |max_tokens| {
        let window = Window { overflow: Overflow::Refuse, ..characters(max_tokens) };
        bracketed(true).render(&chat, None, window).map(|rendered| String::from(rendered.text))
    };
    assert_eq!(render(24).unwrap(), "[a long memory](){efgh}<");
    assert_eq!(render(23), Err(RenderError::TooLong { max_tokens: 23 }));
}

#[test]
fn each_of_several_speakers_keeps_their_name() {
    let cy = Message { name: Some("Cy".to_owned()), ..Message::new("user", "c") };
    let chat_history =
        vec![Message::new("Ada", "a"), Message::new("Bo", "b"), cy, Message::new("User", "d")];
    let chat = ChatRequest { bot_name: "Bo".to_owned(), chat_history, ..ChatRequest::default() };
    let text = formatter(&Templates::default())
        .unwrap()
        .render(&chat, None, characters(512))
        .unwrap()
        .text;
    assert!(text.ends_with("\nAda: a\nBo: b\nCy: c\nYou: d\nBo:"), "{}", &*text);
}

#[test]
fn the_separators_of_turns_have_the_chats_own_names() {
    let separators =
        formatter(&Templates::default()).unwrap().turn_separators(&ChatRequest::default(), None);
    assert_eq!(Vec::from_iter(separators.iter().map(|text| &**text)), ["\nYou: ", "\nBot: "]);
    assert_eq!(typed_only(&separators[0]), ".You..");
}

#[test]
fn truncating_by_message_drops_old_turns_whole() {
    let text = render(&chat("mem", "pqrs", &["abcd", "efgh", "ijkl", "mnop"]), 30, true);
    assert_eq!(text.unwrap(), "[mem](){efgh}<ijkl>{mnop}<");
}

#[test]
fn the_latest_user_turn_outlasts_a_later_bot_turn() {
    let text = render(&chat("", "", &["ab", "cd", "a long answer"]), 12, false);
    assert_eq!(text.unwrap(), "[](){cd}<");
}

#[test]
fn a_turn_that_cannot_fit_alone_loses_its_start_and_the_memory_stays() {
    let text = render(&chat("mem", "", &["ab", "a very long question"]), 14, true);
    assert_eq!(text.unwrap(), "[mem](){tion}<");
}

#[test]
fn a_faulty_template_is_explained() {
    for (template, explanation) in [
        ("{memory}", "{memory} means nothing here; use {message}, {bot_name} or {user_name}"),
        ("{message", "unmatched brace"),
        ("message}", "unmatched brace"),
        (&"x".repeat(8193), "at most 8192 bytes"),
        (&"{message}".repeat(33), "too many placeholders"),
    ] {
        let templates =
            Templates { bot_template: Some(template.to_owned()), ..Templates::default() };
        let problems = formatter(&templates).unwrap_err().to_string();
        assert!(problems.contains(explanation), "{problems}");
    }
}

#[test]
fn what_was_dropped_is_counted() {
    let chat = chat("mém", "pqré", &["abcd", "éfgh", "ijkl", "mnop"]);
    let dropped = |window| fit(&chat, window, false).unwrap().dropped;
    assert_eq!(dropped(36), Dropped::default());
    assert_eq!(
        dropped(23),
        Dropped { memory_chars: 0, prompt_chars: 4, whole_turns: 1, cut_turn_chars: 3 }
    );
    assert_eq!(
        dropped(12),
        Dropped { memory_chars: 2, prompt_chars: 4, whole_turns: 3, cut_turn_chars: 0 }
    );
}

#[test]
fn a_preset_goes_by_any_of_its_names_and_yields_to_a_template() {
    let named = |name: &str| Templates { preset: Some(name.to_owned()), ..Templates::default() };
    for (names, response) in [
        (["", "Pygmalion", "PromptFormatter"], "{bot_name}:"),
        (["vicuna", "Vicuna", "VicunaFormatter"], "### Response:\n{bot_name}:"),
        (["chatml", "ChatML", "ChatMLFormatter()"], "<|im_start|>assistant\n{bot_name}:"),
        (
            ["llama3", "Llama 3", "llama-3"],
            "<|start_header_id|>assistant<|end_header_id|>\n\n{bot_name}:",
        ),
        (["empty", "Empty", "EmptyFormatter"], ""),
    ] {
        for name in names {
            let own = Some("{message}!".to_owned());
            let formatter =
                formatter(&Templates { bot_template: own.clone(), ..named(name) }).unwrap();
            assert_eq!(formatter.templates().response_template.as_deref(), Some(response));
            assert_eq!(formatter.templates().bot_template, own);
        }
    }
    assert!(formatter(&named("chatlm")).unwrap_err().to_string().contains("did you mean chatml?"));
    let both = Templates { bot_template: Some(String::new()), ..named("chat_template") };
    assert!(formatter(&both).unwrap_err().to_string().contains("chat_template uses none"));
}

/// The text with each character of markup as a dot.
pub(super) fn typed_only(text: &Text) -> String {
    text.char_indices().map(|(at, c)| if text.has_typed(at..at + 1) { c } else { '.' }).collect()
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_template_gives_back_its_markup_with_names_and_content_as_typed(
        markup in prop::array::uniform3("[{}a-z_é\n]{0,12}"),
        content in "[{}a-z]{0,8}",
    ) {
        let [a, b, c] = markup.each_ref().map(|text| text.replace('{', "{{").replace('}', "}}"));
        let memory_template = Some(format!("{a}{{bot_name}}{b}{{memory}}{c}"));
        let templates = Templates { preset: Some("empty".to_owned()), memory_template, ..Templates::default() };
        let text = formatter(&templates).unwrap().render(&chat(&content, "", &[]), None, characters(512)).unwrap().text;
        let [a, b, c] = &markup;
        prop_assert_eq!(&*text, format!("{a}Bot{b}{content}{c}"));
        let [a, b, c] = markup.map(|text| ".".repeat(text.chars().count()));
        prop_assert_eq!(typed_only(&text), format!("{a}Bot{b}{content}{c}"));
    }

    #[test]
    fn any_conversation_fits_with_its_markup_whole_and_its_last_words(
        memory in "[a-zé字]{0,60}",
        prompt in "[a-zé字]{0,60}",
        exchanges in prop::collection::vec(["[a-zé字]{0,30}", "[a-zé字]{0,30}"], 0..6),
        window in 8usize..200,
        by_message: bool,
    ) {
        let mut turns: Vec<_> = exchanges.iter().flatten().map(String::as_str).collect();
        turns.extend(["hello", "the last word!"]);
        let text = render(&chat(&memory, &prompt, &turns), window, by_message).unwrap();

        prop_assert!(text.chars().count() <= window);
        prop_assert!(text.ends_with("!}<"), "{}", text);
        let markup: String = text.chars().filter(|c| "[](){}<>".contains(*c)).collect();
        prop_assert_eq!(markup.replace("{}", "").replace("<>", ""), "[]()<");
    }
}

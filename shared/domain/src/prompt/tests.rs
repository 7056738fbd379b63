use proptest::prelude::*;

use super::*;
use crate::chat::Message;

fn formatter(templates: &Templates) -> Result<Formatter, Problems> {
    let mut problems = Problems::default();
    Formatter::parse(templates, "", &mut problems).ok_or(problems)
}

/// Two characters of markup around each part, and one token a character.
fn render(chat: &ChatRequest, window: usize, by_message: bool) -> Result<String, WindowTooSmall> {
    let templates = Templates {
        memory_template: "[{memory}]".to_owned(),
        prompt_template: "({prompt})".to_owned(),
        bot_template: "<{message}>".to_owned(),
        user_template: "{{{message}}}".to_owned(),
        response_template: "<".to_owned(),
        truncate_by_message: by_message,
    };
    formatter(&templates).unwrap().render(chat, window, &|text| text.chars().count())
}

/// The turns alternate, the bot's first.
fn chat(memory: &str, prompt: &str, turns: &[&str]) -> ChatRequest {
    let senders = ["Bot", Message::USER].into_iter().cycle();
    ChatRequest {
        memory: memory.to_owned(),
        prompt: prompt.to_owned(),
        chat_history: senders.zip(turns).map(|(sender, text)| Message::new(sender, text)).collect(),
        ..ChatRequest::default()
    }
}

#[test]
fn the_default_format_is_pygmalions_and_content_is_not_scanned_again() {
    let formatter = formatter(&Templates::default()).unwrap();
    let text = formatter.render(&chat("Kind", "", &["Hi", "{bot_name}?"]), 512, &str::len);
    assert_eq!(
        text.unwrap(),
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
    assert_eq!(render(&chat, 7, false), Err(WindowTooSmall { max_tokens: 7 }));
}

#[test]
fn memory_keeps_half_the_window_and_loses_its_end() {
    let text = render(&chat("abcdefghijklmnop", "", &[]), 20, false);
    assert_eq!(text.unwrap(), "[abcdefgh]()<");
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
    ] {
        let templates = Templates { bot_template: template.to_owned(), ..Templates::default() };
        let problems = formatter(&templates).unwrap_err().to_string();
        assert!(problems.contains(explanation), "{problems}");
    }
}

proptest! {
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

//! Chat templates, against `apply_chat_template`.

use std::{collections::BTreeMap, fs, path::Path, time::SystemTime};

use serde_json::{Value, json};
use tiltyard_domain::{
    chat::{ChatRequest, Message},
    prompt::{ChatTemplate, FormatterChoice, Overflow, SpecialTokens, Window},
};
use tiltyard_engine::{
    Tokenizer,
    prompter::{Prompter, preview},
};

use super::{succeed, tool};
use crate::{
    harness::{Scratch, fixture, repository},
    prompts::settings,
};

const MEMORY: &str = "Ada mends \"clocks\" & <watches>.";
const TURNS: [&str; 4] = [" Hello. ", "Is it slow?\nCafé 字", "A little.\n", "How {much}?"];

/// The messages that the chat should become, for a template with these demands.
fn messages(takes_system: bool, takes_any_order: bool) -> Value {
    let opening: &[_] = match (takes_system, takes_any_order) {
        (true, true) => &[("system", MEMORY)],
        (true, false) => &[("system", MEMORY), ("user", "")],
        (false, _) => &[("user", MEMORY)],
    };
    let turns = ["assistant", "user"].into_iter().cycle().zip(TURNS);
    (opening.iter().copied().chain(turns))
        .map(|(role, content)| json!({"role": role, "content": content}))
        .collect()
}

#[tokio::test]
#[ignore = "make interop"]
async fn chat_templates_give_the_tokens_that_transformers_gives() {
    let scratch = Scratch::new();
    let smollm2 = scratch.quantize("HuggingFaceTB/SmolLM2-135M-Instruct", &[]).await;
    let mut cases = vec![(smollm2.clone(), messages(true, true))];
    for (template, model, expected) in [
        ("headers", "tiny-mistral", messages(true, true)),
        ("instructions", "tiny-mistral", messages(true, false)),
        ("no-system", "tiny-mistral", messages(false, false)),
        ("no-begin-token", "tiny-mistral", messages(true, true)),
        ("reasoning", "tiny-llama", messages(true, true)),
    ] {
        let folder = scratch.copy_of(model, template);
        fs::copy(
            fixture(&format!("chat-templates/{template}.jinja")),
            format!("{folder}/chat_template.jinja"),
        )
        .unwrap();
        cases.push((folder, expected));
    }
    let script = repository("integration-tests/interop/chat_templates.py");
    let arguments =
        cases.iter().flat_map(|(folder, messages)| [folder.clone(), messages.to_string()]);
    let printed = succeed(tool("python").arg(script).args(arguments)).await;
    let expected: Vec<Vec<u32>> = serde_json::from_str(&printed).unwrap();
    assert_eq!(expected.len(), cases.len());

    let spec = settings(&smollm2, 8192, json!({"max_input_tokens": 512, "max_output_tokens": 64}));
    let senders = ["Bot", Message::USER].into_iter().cycle();
    let chat_history =
        senders.zip(TURNS).map(|(sender, text)| Message::new(sender, text)).collect();
    let chat = ChatRequest { memory: MEMORY.to_owned(), chat_history, ..ChatRequest::default() };
    for ((folder, _), expected) in cases.iter().zip(expected) {
        let (folder, tokenizer) = (Path::new(folder), Tokenizer::load(Path::new(folder)).unwrap());
        let prompter = Prompter::load(folder, &tokenizer, 1024, &spec).unwrap();
        let prompt = prompter.prompt(&tokenizer, &chat, &spec.generation, Overflow::Cut).unwrap();
        assert_eq!(
            prompt.tokens,
            expected,
            "{:?}\n{:?}",
            &*prompt.text,
            tokenizer.decode(&expected)
        );
    }

    // The sample chat overflows that window with a real vocabulary too.
    let folder = Path::new(&smollm2);
    let preview = preview(folder, &Tokenizer::load(folder).unwrap(), 8192, &spec).unwrap();
    assert!(preview.dropped.whole_turns > 0 && preview.warnings.is_empty(), "{preview:?}");
}

/// Plain; a greeting and a speaker twice; thoughts in an earlier reply; closed for a reward model.
const CHATS: [&[(&str, &str)]; 5] = [
    &[("user", "Is it <b>slow</b>?")],
    &[("system", MEMORY), ("user", TURNS[1]), ("assistant", TURNS[2]), ("user", TURNS[3])],
    &[("system", MEMORY), ("assistant", "Hello."), ("user", "One."), ("user", "Two.")],
    &[("user", "Why?"), ("assistant", "<think>\nHm.\n</think>\n\nBecause."), ("user", "Oh.")],
    &[("system", MEMORY), ("user", "Why?"), ("assistant", "Because.")],
];

fn render(template: &ChatTemplate, turns: &[(&str, &str)]) -> Result<String, String> {
    let (formatter, mut chat) = (FormatterChoice::default().settle(true), ChatRequest::default());
    for &(role, text) in turns {
        match role {
            "system" => chat.memory = text.to_owned(),
            _ => chat.chat_history.push(Message::new(role, text)),
        }
    }
    let window = Window { max_tokens: 8192, count_tokens: &|_| 0, overflow: Overflow::Refuse };
    let rendered = match chat.chat_history.pop_if(|turn| turn.sender == Message::ASSISTANT) {
        Some(reply) => {
            (formatter.render_answered(&chat, &[&reply.message], Some(template), window))
                .map(|mut all| all.remove(0))
        }
        None => formatter.render(&chat, Some(template), window),
    };
    rendered.map(|it| it.text.into()).map_err(|error| error.to_string())
}

#[tokio::test]
#[ignore = "make interop"]
async fn every_public_template_that_trl_ships_gives_the_text_that_transformers_gives() {
    let named = BTreeMap::from(
        [("bos_token", "<s>"), ("eos_token", "</s>")]
            .map(|(name, token)| (name.to_owned(), token.to_owned())),
    );
    let message = |(role, content): &(&str, &str)| json!({"role": role, "content": content});
    let chats = json!(CHATS.map(|chat| Vec::from_iter(chat.iter().map(message))));
    let script = repository("integration-tests/interop/public_templates.py");
    let printed =
        succeed(tool("python").args([script, chats.to_string(), json!(named).to_string()])).await;

    let (mut compared, mut differences) = (0, Vec::new());
    for line in printed.lines() {
        let (name, source, texts): (String, String, Vec<Option<String>>) =
            serde_json::from_str(line).unwrap();
        let tokens = SpecialTokens { named: named.clone(), initials: ['<', '['].into() };
        let template =
            ChatTemplate::new(&source, tokens, SystemTime::now).map_err(|it| it.to_string());
        for (chat, theirs) in CHATS.iter().zip(texts) {
            // Where a template refuses a chat or skips a turn, Tiltyard bends the chat instead.
            let has_all = |text: &String| {
                chat.iter().all(|(_, said)| text.contains(said.trim().lines().last().unwrap()))
            };
            let Some(theirs) = theirs.filter(has_all) else { continue };
            let ours = template.as_ref().map_err(String::clone).and_then(|it| render(it, chat));
            compared += 1;
            if ours.as_ref() != Ok(&theirs) {
                differences.push(format!("{name}:\n  {ours:?}\n  {theirs:?}"));
            }
        }
    }
    println!("{compared} chats under {} templates", printed.lines().count());
    assert!(compared > 900 && differences.is_empty(), "{}", differences.join("\n"));
}

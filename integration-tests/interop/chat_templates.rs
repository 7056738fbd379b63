//! Chat templates, against `apply_chat_template`.

use std::{fs, path::Path};

use serde_json::{Value, json};
use tiltyard_domain::{
    chat::{ChatRequest, Message},
    prompt::Overflow,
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
        ("reasoning", "tiny-llama", messages(true, false)),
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

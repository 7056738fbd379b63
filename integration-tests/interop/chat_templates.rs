//! Chat templates, against `apply_chat_template`.

use std::{collections::BTreeMap, fs, path::Path, time::SystemTime};

use serde_json::{Value, json};
use tiltyard_domain::{
    chat::{ChatRequest, Message},
    prompt::{ChatTemplate, FormatterChoice, Overflow, SpecialTokens, Window},
    spec::GenerationParams,
    thoughts::Thinking,
};
use tiltyard_engine::{
    Tokenizer,
    prompter::{Prompter, preview},
};
use tiltyard_host::net::json::merged;

use super::{succeed, tool};
use crate::{
    harness::{Scratch, edit, fixture, repository},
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

/// A template that TRL ships, its markers with the one that ends a turn first, and whether it can think.
const FAMILIES: [(&str, &str, bool); 10] = [
    ("gemma3", "<end_of_turn> <start_of_turn>", false),
    ("gemma4", "<turn|> <|turn> <|think|> <|channel> <channel|>", true),
    ("gemma4_v10", "<turn|> <|turn> <|think|> <|channel> <channel|>", true),
    ("qwen3", "<|im_end|> <|im_start|> <think> </think>", true),
    ("qwen3_thinking_2507", "<|im_end|> <|im_start|> <think> </think>", true),
    ("qwen3_5_think", "<|im_end|> <|im_start|> <think> </think>", true),
    ("phi3_5", "<|end|> <|user|> <|assistant|> <|system|>", false),
    ("phi4", "<|im_end|> <|im_start|> <|im_sep|>", false),
    ("phi4_mini", "<|end|> <|user|> <|assistant|> <|system|>", false),
    (
        "mistral_medium_3_5",
        "</s> [INST] [/INST] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [THINK] [/THINK]",
        false,
    ),
];

#[tokio::test]
#[ignore = "make interop"]
async fn with_a_bare_spec_each_familys_template_ends_a_reply_at_its_marker_and_at_no_tag() {
    let scratch = Scratch::new();
    let script = repository("integration-tests/interop/public_templates.py");
    let printed = succeed(tool("python").args([&script, "[]", "{}"])).await;
    let sources = printed.lines().map(serde_json::from_str::<(String, String, Value)>);
    let sources = BTreeMap::from_iter(sources.map(Result::unwrap).map(|(name, it, _)| (name, it)));
    for (name, markers, can_think) in FAMILIES {
        let (model, markers) =
            (scratch.copy_of("tiny-mistral", name), Vec::from_iter(markers.split(' ')));
        fs::write(format!("{model}/chat_template.jinja"), &sources[name]).unwrap();
        edit(format!("{model}/tokenizer_config.json"), |bytes| {
            let settings: Value = serde_json::from_slice(bytes).unwrap();
            *bytes = merged(settings, json!({"extra_special_tokens": markers})).to_string().into();
        });
        let artifact = scratch.quantize(&model, &[]).await;
        let (folder, bare) = (Path::new(&artifact), settings(&artifact, 65_536, json!({})));
        let tokenizer = Tokenizer::load(folder).unwrap();
        let warnings = preview(folder, &tokenizer, 65_536, &bare).unwrap().warnings.concat();
        assert!(
            !warnings.contains("no token for") && !warnings.contains("no embedding"),
            "{name}: {warnings}"
        );

        let prompter = Prompter::load(folder, &tokenizer, 65_536, &bare).unwrap();
        let ends = prompter.turn_end(&tokenizer, &ChatRequest::default());
        let pieces = Vec::from_iter(ends.tokens.iter().map(|&token| tokenizer.piece(token)));
        assert_eq!((&*pieces[0], &ends.words[..]), (markers[0], &[][..]), "{name}");
        assert!(
            !pieces.concat().to_lowercase().contains("think")
                && !pieces.concat().contains("channel"),
            "{name}"
        );

        let chat = ChatRequest {
            chat_history: vec![Message::new(Message::USER, "Hi")],
            ..Default::default()
        };
        let [off, on] = [None, Some(true)].map(|enable_thinking| {
            let params = GenerationParams { enable_thinking, ..bare.generation.clone() };
            String::from(prompter.prompt(&tokenizer, &chat, &params, Overflow::Cut).unwrap().text)
        });
        assert_eq!(
            (Thinking::after(&off, false), off != on),
            (Thinking::Possible, can_think),
            "{name}"
        );
    }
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
        let thinking = template.as_ref().map(ChatTemplate::with_thinking).map_err(String::clone);
        let cases = [(&template, false), (&thinking, true)].map(|it| CHATS.map(|chat| (it, chat)));
        for (&((template, thinks), chat), theirs) in cases.as_flattened().iter().zip(texts) {
            // Where a template refuses a chat or skips a turn, Tiltyard bends the chat instead.
            let has_all = |text: &String| {
                chat.iter().all(|(_, said)| text.contains(said.trim().lines().last().unwrap()))
            };
            let Some(mut theirs) = theirs.filter(has_all) else { continue };
            if !thinks && chat[chat.len() - 1].0 != "assistant" {
                theirs += template.as_ref().map_or("", ChatTemplate::skip_thinking);
                assert_eq!(Thinking::after(&theirs, false), Thinking::Possible, "{name}");
            }
            let ours = template.as_ref().map_err(String::clone).and_then(|it| render(it, chat));
            compared += 1;
            if ours.as_ref() != Ok(&theirs) {
                differences.push(format!("{name}:\n  {ours:?}\n  {theirs:?}"));
            }
        }
    }
    println!("{compared} chats under {} templates", printed.lines().count());
    assert!(compared > 1800 && differences.is_empty(), "{}", differences.join("\n"));
}

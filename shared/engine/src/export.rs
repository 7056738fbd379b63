//! The small files that make transformers and vLLM serve an artifact as a submission's settings do.

use std::{collections::BTreeSet, path::Path};

use serde_json::{Value, json};
use tiltyard_domain::{
    chat::{ChatRequest, Message},
    prompt::{Overflow, Text},
    spec::{GenerationParams, Sampling, Settings},
};

use crate::{
    Outline, Tokenizer,
    checkpoint::{
        GENERATION_CONFIG_FILE, Json, TEMPLATE_FILE, TOKENIZER_CONFIG_FILE, read_optional_json,
    },
    prompter::{PromptError, Prompter, own_template},
};

pub struct Export {
    /// The name and the text of each.
    pub files: [(&'static str, String); 3],
    /// What a plain server will not reproduce, in whole sentences.
    pub caveats: Vec<String>,
}

impl Export {
    /// `folder` has the artifact's small files.
    pub fn new(folder: &Path, settings: &Settings) -> Result<Self, PromptError> {
        let Outline { tokenizer, footprint, end_tokens, .. } = Outline::load(folder)?;
        let params = &settings.generation;
        let prompter = Prompter::load(folder, &tokenizer, footprint.context as usize, settings)?;
        let turn_end = prompter.turn_end(&tokenizer, &ChatRequest::default());
        let ends = [&end_tokens, &params.eos_token_id, &turn_end.tokens].into_iter().flatten();
        let ends = BTreeSet::from_iter(ends.copied().filter(|&token| tokenizer.has(token)));
        let stops = BTreeSet::from_iter(params.stopping_words.iter().chain(&turn_end.words));

        let mut caveats = caveats(params, &stops, prompter.window(params));
        let opening = opening(&tokenizer, &prompter, params);
        let template = match settings.formatter.to_chat_template(opening.as_deref()) {
            Some(template) => template,
            None => {
                let own = prompter.template(params);
                let bends = own.iter().flat_map(|own| own.warnings());
                caveats.extend(bends.map(|bend| format!("In Tiltyard, {bend}.")));
                let skip_thinking = own.map_or("", |own| own.skip_thinking());
                with_thinking_set(own_template::source(folder)?, params.thinks(), skip_thinking)
            }
        };
        // A program that looks there first would find the old one.
        let mut of_tokenizer = read_optional_json(folder, TOKENIZER_CONFIG_FILE)?;
        of_tokenizer.shift_remove("chat_template");
        let own = read_optional_json(folder, GENERATION_CONFIG_FILE)?;
        let files = [
            (
                GENERATION_CONFIG_FILE,
                format!("{:#}\n", generation_config(own, params, &ends, &stops)),
            ),
            (TOKENIZER_CONFIG_FILE, Value::from(of_tokenizer).to_string()),
            (TEMPLATE_FILE, template),
        ];
        Ok(Self { files, caveats })
    }
}

/// We tell every template whether the model is to think, and a plain server does not.
fn with_thinking_set(mut source: String, thinks: bool, skip_thinking: &str) -> String {
    if !skip_thinking.is_empty() {
        // Jinja drops one line break from a template's end.
        source = format!(
            "{}{{{{ {} if add_generation_prompt and not enable_thinking else '' }}}}",
            source.strip_suffix('\n').unwrap_or(&source),
            json!(skip_thinking)
        );
    }
    if !source.contains("enable_thinking") {
        return source;
    }
    format!(
        "{{% if add_generation_prompt and enable_thinking is not defined %}}\
         {{% set enable_thinking = {thinks} %}}{{% endif %}}\n{source}"
    )
}

/// What a template must write first to get the tokens that we do. SentencePiece puts a space before
/// a text, and leaves it out after a begin token that is spelled.
fn opening(
    tokenizer: &Tokenizer,
    prompter: &Prompter,
    params: &GenerationParams,
) -> Option<String> {
    let chat_history = vec![Message::new(Message::USER, "a")];
    let chat = ChatRequest { memory: "a".to_owned(), chat_history, ..ChatRequest::default() };
    let (begin, ours) =
        (tokenizer.begin_token()?, prompter.prompt(tokenizer, &chat, params, Overflow::Refuse));
    let needs_space = ours.is_ok_and(|ours| {
        let spaced = Text::markup(&format!("{begin} {}", &*ours.text));
        tokenizer.encode_bare(&spaced).is_ok_and(|theirs| theirs == ours.tokens)
    });
    Some(if needs_space { format!("{begin} ") } else { begin.to_owned() })
}

/// Of the model's `own`, only its tokens stay, since we read none of its other settings.
fn generation_config(
    mut own: Json,
    params: &GenerationParams,
    ends: &BTreeSet<u32>,
    stops: &BTreeSet<&String>,
) -> Value {
    let Sampling { temperature, top_p, min_p, top_k, repetition_penalty, .. } = params.sampling;
    own.retain(|name, _| matches!(name.as_str(), "bos_token_id" | "pad_token_id"));
    let samples = temperature > 0.0;
    let settings = [
        ("eos_token_id", (!ends.is_empty()).then(|| json!(ends))),
        ("stop_strings", (!stops.is_empty()).then(|| json!(stops))),
        ("max_new_tokens", Some(json!(params.max_output_tokens))),
        ("do_sample", Some(json!(samples))),
        ("temperature", Some(json!(temperature))),
        ("top_p", samples.then(|| json!(top_p))),
        ("top_k", samples.then(|| json!(top_k))),
        ("min_p", (samples && min_p > 0.0).then(|| json!(min_p))),
        ("repetition_penalty", Some(json!(repetition_penalty))),
    ];
    own.extend(settings.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))));
    own.into()
}

fn caveats(params: &GenerationParams, stops: &BTreeSet<&String>, window: usize) -> Vec<String> {
    let Sampling { presence_penalty, frequency_penalty, .. } = params.sampling;
    let best_of = (params.best_of > 1).then(|| {
        let count = params.best_of;
        format!("Each reply was the best of {count} candidates. A plain server writes one, which will be worse.")
    });
    let penalties =
        [("presence_penalty", presence_penalty), ("frequency_penalty", frequency_penalty)];
    let penalties = penalties.into_iter().filter(|(_, value)| *value != 0.0).map(|(name, value)| {
        format!("transformers has no {name}, and vLLM takes it only with each request: send {value}.")
    });
    let stops = (!stops.is_empty()).then(|| {
        let words = json!(stops);
        format!("Replies end at {words}. transformers needs `tokenizer=` in `generate` for that, and vLLM needs them as `stop` with each request.")
    });
    let window = format!(
        "Tiltyard cuts a long chat to {window} tokens. A plain server reads it whole, or refuses it."
    );
    let thoughts = params.thinks().then(|| {
        "The model thinks first. A plain server leaves its thoughts in the reply, unless it has a reasoning parser.".to_owned()
    });
    best_of.into_iter().chain(penalties).chain(stops).chain(thoughts).chain([window]).collect()
}

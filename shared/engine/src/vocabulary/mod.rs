//! Makes a `tokenizer.json` for a checkpoint that has only the older files.
//!
//! Those hold a vocabulary and little else. The rest is in the class of transformers that reads
//! them, so each class that is known has its settings written out here.

mod byte_level;
mod sentencepiece;
mod settings;
#[cfg(test)]
mod tests;
mod wordpiece;

use std::panic;

use serde_json::{Value, json};
use tiltyard_domain::text::excerpt;
use tokenizers::{PostProcessorWrapper, Tokenizer};

use self::settings::{Added, Settings};
use crate::{
    ModelError,
    architecture::Architecture,
    checkpoint::{
        SENTENCEPIECE_FILE, SmallFiles, TOKENIZER_CONFIG_FILE, TOKENIZER_FILE, VOCABULARY_FILE,
        WORDPIECE_FILE,
    },
};

/// A tokenizer without its added tokens, which must have their numbers before it can be framed.
struct Draft {
    /// The file that the vocabulary came from.
    source: &'static str,
    json: Value,
    /// The special tokens that its class has unless the settings say otherwise, by their keys there.
    defaults: &'static [(&'static str, &'static str)],
    /// Tokens that the vocabulary itself marks as never to be split.
    added: Vec<Added>,
    frame: Frame,
    /// Whether added tokens are always looked for in the text as it was typed.
    is_matched_raw: bool,
    /// Whether the special tokens that the settings name lose their options, such as `rstrip`.
    resets_special_tokens: bool,
}

impl Draft {
    fn new(source: &'static str, json: Value) -> Self {
        Self {
            source,
            json,
            defaults: &[],
            added: Vec::new(),
            frame: Frame::AsAsked,
            is_matched_raw: false,
            resets_special_tokens: false,
        }
    }
}

/// What goes around a text.
enum Frame {
    /// The begin and end tokens, if the settings ask for them.
    AsAsked,
    Bert,
    Roberta,
}

/// The contents of a `tokenizer.json` that gives the ids which transformers' `AutoTokenizer` gives.
pub fn convert(files: &SmallFiles, architecture: &Architecture) -> Result<Vec<u8>, ModelError> {
    if ![SENTENCEPIECE_FILE, VOCABULARY_FILE, WORDPIECE_FILE].iter().any(|file| files.has(file)) {
        return Err(ModelError::MissingFile(format!(
            "{TOKENIZER_FILE}, nor a {SENTENCEPIECE_FILE}, {VOCABULARY_FILE} or {WORDPIECE_FILE} to make one from"
        )));
    }
    let settings = &Settings::read(files)?;
    let draft = match (architecture.model_type, settings.class()) {
        _ if settings.names_own_code() => {
            return Err(refusal(
                TOKENIZER_CONFIG_FILE,
                "it names the repository's own code, which is never run",
            ));
        }
        ("mistral" | "mixtral", None | Some("LlamaTokenizer")) | ("llama", None) => {
            sentencepiece::as_trained(files, settings)
        }
        ("qwen2", _) | ("qwen3", None) | (_, Some("Qwen2Tokenizer")) => {
            byte_level::qwen2(files, settings)
        }
        (_, Some("LlamaTokenizer")) => sentencepiece::as_llama(files, settings),
        ("gpt2", None) | (_, Some("GPT2Tokenizer")) => byte_level::gpt2(files, settings),
        ("roberta", None) | (_, Some("RobertaTokenizer")) => byte_level::roberta(files, settings),
        ("bert", None) | (_, Some("BertTokenizer")) => wordpiece::bert(files, settings),
        (_, Some("PreTrainedTokenizer" | "TokenizersBackend")) if files.has(SENTENCEPIECE_FILE) => {
            sentencepiece::as_trained(files, settings)
        }
        (_, class) => {
            let reason = format!(
                "the tokenizer_class {:?} is not one that is known",
                class.unwrap_or_default()
            );
            return Err(refusal(TOKENIZER_CONFIG_FILE, reason));
        }
    }?;
    // The library panics on some faults of a vocabulary.
    let finished = panic::catch_unwind(|| finish(&draft, settings));
    let json = finished.unwrap_or_else(|_| Err("its tokens do not fit together".into()));
    json.map(String::into_bytes).map_err(|error| refusal(draft.source, error))
}

fn refusal(file: &'static str, reason: impl ToString) -> ModelError {
    ModelError::UnsupportedTokenizer { file, reason: excerpt(&reason.to_string()) }
}

fn finish(draft: &Draft, settings: &Settings) -> tokenizers::Result<String> {
    let mut tokenizer = Tokenizer::from_bytes(draft.json.to_string())?;
    tokenizer.add_tokens(settings.added_tokens(draft))?;
    for (&stated, Added { content, .. }) in &settings.numbered {
        // The library numbers tokens in turn, so after a gap each would read another's embedding.
        if tokenizer.token_to_id(content) != Some(stated) {
            return Err(
                format!("the added token {content:?} cannot have its stated id, {stated}").into()
            );
        }
    }
    let special = |key: &str| {
        let content = settings.special(key, draft.defaults)?.content;
        tokenizer.token_to_id(&content).map(|id| (content, id))
    };
    let required = |key: &str| special(key).ok_or_else(|| format!("there is no {key}"));
    let frame = match draft.frame {
        Frame::AsAsked => {
            let asked = |key| special(key).filter(|_| settings.flag(&format!("add_{key}"), false));
            template([asked("bos_token"), asked("eos_token")], true)
        }
        Frame::Bert => {
            template([Some(required("cls_token")?), Some(required("sep_token")?)], false)
        }
        Frame::Roberta => json!({
            "type": "RobertaProcessing",
            "sep": required("sep_token")?,
            "cls": required("cls_token")?,
            "trim_offsets": settings.flag("trim_offsets", true),
            "add_prefix_space": settings.flag("add_prefix_space", false),
        }),
    };
    tokenizer.with_post_processor(Some(serde_json::from_value::<PostProcessorWrapper>(frame)?));
    tokenizer.to_string(false)
}

/// `reopens` is whether the second text of a pair has the opening token too.
fn template([opening, closing]: [Option<(String, u32)>; 2], reopens: bool) -> Value {
    let text = |name: &str, kind: u32, opens: bool| {
        let mark = |(content, _): &(String, u32)| json!({"SpecialToken": {"id": content, "type_id": kind}});
        let text = json!({"Sequence": {"id": name, "type_id": kind}});
        let parts =
            [opening.as_ref().filter(|_| opens).map(mark), Some(text), closing.as_ref().map(mark)];
        Vec::from_iter(parts.into_iter().flatten())
    };
    let described = |(content, id): &(String, u32)| {
        (content.clone(), json!({"id": content, "ids": [id], "tokens": [content]}))
    };
    json!({
        "type": "TemplateProcessing",
        "single": text("A", 0, true),
        "pair": ([text("A", 0, true), text("B", 1, reopens)].concat()),
        "special_tokens": opening.iter().chain(&closing).map(described).collect::<Value>(),
    })
}

fn text_of<'a>(files: &'a SmallFiles, file: &str) -> Result<&'a str, ModelError> {
    str::from_utf8(files.get(file)?).map_err(|error| ModelError::malformed(file, error))
}

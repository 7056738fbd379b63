//! What a tokenizer puts around a text or a pair of texts.

use serde::Deserialize;
use serde_json::{Value, json};
use tokenizers::{PostProcessorWrapper, Result, Tokenizer};

use super::{Draft, Settings};

/// A special token's text and id.
type Mark = (String, u32);

pub(super) enum Frame {
    /// That of `tokenizer.json`, or else the begin and end tokens that the settings ask for.
    AsSaved,
    /// The begin and end tokens that the settings ask for, whatever `tokenizer.json` has.
    AsAsked {
        begins_by_default: bool,
    },
    Bert,
    Roberta,
}

impl Frame {
    pub(super) fn apply(
        &self,
        tokenizer: &mut Tokenizer,
        defaults: &[(&str, &str)],
        settings: &Settings,
    ) -> Result<()> {
        let special = |key: &str| {
            let content = settings.special(key, defaults)?.content;
            tokenizer.token_to_id(&content).map(|id| (content, id))
        };
        let required = |key: &str| special(key).ok_or_else(|| format!("there is no {key}"));
        let as_asked = |begins_by_default| {
            let asked =
                [("bos_token", begins_by_default), ("eos_token", false)].map(|(key, default)| {
                    special(key).filter(|_| settings.flag(&format!("add_{key}"), default))
                });
            template(asked, true)
        };
        let frame = match *self {
            Self::AsSaved if tokenizer.get_post_processor().is_some() => return Ok(()),
            Self::AsSaved => as_asked(false),
            Self::AsAsked { begins_by_default } => as_asked(begins_by_default),
            Self::Bert => {
                template([Some(required("cls_token")?), Some(required("sep_token")?)], false)
            }
            Self::Roberta => json!({
                "type": "RobertaProcessing",
                "sep": required("sep_token")?,
                "cls": required("cls_token")?,
                "trim_offsets": settings.flag("trim_offsets", true),
                "add_prefix_space": settings.flag("add_prefix_space", false),
            }),
        };
        set(tokenizer, frame)
    }
}

/// BERT takes both texts of a pair for the first, unless its tokenizer hands it their types.
/// Returns whether the frame had to change for that.
pub(super) fn settle_types(
    tokenizer: &mut Tokenizer,
    draft: &Draft,
    settings: &Settings,
    model_type: &str,
) -> Result<bool> {
    if !matches!(model_type, "bert" | "deberta-v2")
        || settings.gives_types().unwrap_or(draft.gives_types)
    {
        return Ok(false);
    }
    let mut frame = serde_json::to_value(tokenizer.get_post_processor())?;
    if frame["type"] == "BertProcessing" {
        frame = template(["cls", "sep"].map(|key| Mark::deserialize(&frame[key]).ok()), false);
    }
    erase_types(&mut frame);
    set(tokenizer, frame).map(|()| true)
}

fn erase_types(part: &mut Value) {
    if let Some(kind) = part.get_mut("type_id") {
        *kind = 0.into();
    }
    match part {
        Value::Array(parts) => parts.iter_mut().for_each(erase_types),
        Value::Object(parts) => parts.values_mut().for_each(erase_types),
        _ => {}
    }
}

fn set(tokenizer: &mut Tokenizer, frame: Value) -> Result<()> {
    tokenizer.with_post_processor(Some(serde_json::from_value::<PostProcessorWrapper>(frame)?));
    Ok(())
}

/// `reopens` is whether the second text of a pair has the opening token too.
fn template([opening, closing]: [Option<Mark>; 2], reopens: bool) -> Value {
    let text = |name: &str, kind: u32, opens: bool| {
        let mark = |(content, _): &Mark| json!({"SpecialToken": {"id": content, "type_id": kind}});
        let text = json!({"Sequence": {"id": name, "type_id": kind}});
        let parts =
            [opening.as_ref().filter(|_| opens).map(mark), Some(text), closing.as_ref().map(mark)];
        Vec::from_iter(parts.into_iter().flatten())
    };
    let described = |(content, id): &Mark| {
        (content.clone(), json!({"id": content, "ids": [id], "tokens": [content]}))
    };
    json!({
        "type": "TemplateProcessing",
        "single": text("A", 0, true),
        "pair": ([text("A", 0, true), text("B", 1, reopens)].concat()),
        "special_tokens": opening.iter().chain(&closing).map(described).collect::<Value>(),
    })
}

//! What a spec makes of a sample chat, from a model's small files alone.

use std::{collections::BTreeSet, path::Path};

use tiltyard_domain::{
    chat::Dropped,
    failure::Failure,
    prompt::{Formatter, Overflow},
    spec::Settings,
};

use super::{
    OwnTemplate, PromptError, Prompter, Reading, RewardContext, RewardPrompter, own_template,
    sample,
};
use crate::Tokenizer;

const MARKER_MAX_BYTES: usize = 64;

/// Control tokens that give a format away.
const FORMATS: [(&str, &str); 5] = [
    ("<|im_start|>", "ChatML"),
    ("<|start_header_id|>", "Llama 3"),
    ("<start_of_turn>", "Gemma"),
    ("<|end|>", "Phi-3"),
    ("</s>", "Llama 2 and Mistral"),
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Preview {
    /// Exactly what the predictor would make of the sample chat.
    pub prompt: String,
    pub tokens: usize,
    /// The most tokens that a prompt may have.
    pub window: usize,
    pub dropped: Dropped,
    /// Those that need the model. `Spec::warnings` has the rest.
    pub warnings: Vec<String>,
}

/// Fails if the spec cannot work with the model. `tokenizer` should be
/// [limited](Tokenizer::limit_to) to the model's rows, as it is when serving.
pub fn preview(
    folder: &Path,
    tokenizer: &Tokenizer,
    context: usize,
    settings: &Settings,
) -> Result<Preview, Failure> {
    let (prompter, params) =
        (Prompter::load(folder, tokenizer, context, settings)?, &settings.generation);
    let prompt = prompter.prompt(tokenizer, &sample::chat(), params, Overflow::Cut)?;
    let window = prompter.window(params);

    let mut warnings = match prompter.template(params) {
        Some(template) => template.warnings(),
        None => Vec::from_iter(unused_format(folder, tokenizer, &prompt.tokens)),
    };
    if params.thinks() && !prompter.own_template.as_ref().is_some_and(|own| own.can_think()) {
        let unheard = "generation_params.enable_thinking changes nothing in the prompt; only a \
                       model's own chat template can ask it to think, and only if it knows how";
        warnings.push(unheard.to_owned());
    }
    warnings.extend(foreign_markup("formatter", &settings.formatter, tokenizer));
    if let Some(words) =
        unknown_markers(params.stopping_words.iter().map(String::as_str), tokenizer)
    {
        warnings.push(format!(
            "generation_params.stopping_words has {words}, which this model has no token for and \
             so is unlikely to write"
        ));
    }
    for token in params.eos_token_id.iter().filter(|&&token| !tokenizer.has(token)) {
        warnings.push(format!(
            "generation_params.eos_token_id {token} is not a token of this model, so it is ignored"
        ));
    }
    let rowless =
        (0..tokenizer.size() as u32).rev().take_while(|&token| !tokenizer.has(token)).count();
    if rowless > 0 {
        warnings.push(format!(
            "the model has no embedding row for the last {rowless} of its tokenizer's tokens, so \
             they are read as plain text"
        ));
    }
    if window < params.max_input_tokens as usize {
        warnings.push(format!(
            "generation_params.max_input_tokens is {}, but the model's context of {context} leaves \
             only {window} beside the reply",
            params.max_input_tokens
        ));
    }
    Ok(Preview {
        tokens: prompt.tokens.len(),
        prompt: prompt.text.into(),
        window,
        dropped: prompt.dropped,
        warnings,
    })
}

/// The same for the reward model, whose tokenizer this is.
pub fn preview_reward(
    folder: &Path,
    tokenizer: &Tokenizer,
    context: usize,
    settings: &Settings,
) -> Result<Preview, Failure> {
    let Settings { reward_formatter: formatter, generation: params, .. } = settings;
    let prompter =
        RewardPrompter::new(&OwnTemplate::read(folder, tokenizer), context, formatter.clone())?;
    let chat = RewardContext::Chat(sample::chat());
    let (tokens, rendered) = match prompter.read(tokenizer, &chat, &[sample::REPLY], params)? {
        Reading::Closed(mut texts) => (tokenizer.encode_bare(&texts[0].text), texts.remove(0)),
        Reading::Continued(rendered) => (tokenizer.encode_text(&rendered.text), rendered),
    };
    Ok(Preview {
        tokens: tokens.map_err(PromptError::from)?.len(),
        prompt: rendered.text.into(),
        window: prompter.window(params),
        dropped: rendered.dropped,
        warnings: Vec::from_iter(foreign_markup("reward_formatter", formatter, tokenizer)),
    })
}

fn foreign_markup(field: &str, formatter: &Formatter, tokenizer: &Tokenizer) -> Option<String> {
    let markers = unknown_markers(formatter.markup(), tokenizer)?;
    let origin = FORMATS.iter().find(|(marker, _)| markers.contains(marker));
    let origin = origin.map(|(_, format)| format!("; that is the markup of {format}"));
    Some(format!(
        "{field} has {markers}, which this model has no token for and reads as plain text{}",
        origin.unwrap_or_default()
    ))
}

/// If the model's own template has turn markers, and the prompt has none of them. A template that
/// does not load is no fault here, since the spec does not ask for it.
fn unused_format(folder: &Path, tokenizer: &Tokenizer, prompt: &[u32]) -> Option<String> {
    let example = own_template::load(folder, tokenizer).ok()?.example().ok()?;
    let markers = |tokens: &[u32]| -> BTreeSet<_> {
        let controls = tokens.iter().filter_map(|&token| tokenizer.control(token));
        controls.filter(|&marker| Some(marker) != tokenizer.begin_token()).collect()
    };
    let own = markers(&tokenizer.encode_bare(&example).ok()?);
    (!own.is_empty() && own.is_disjoint(&markers(prompt))).then(|| {
        format!(
            "the model's chat template marks turns with {}, and formatter does not; set formatter \
             to chat_template to use the model's own format",
            Vec::from_iter(own).join(" ")
        )
    })
}

/// A list of what looks like a control token in `texts` but is none to this tokenizer.
fn unknown_markers<'a>(
    texts: impl Iterator<Item = &'a str>,
    tokenizer: &Tokenizer,
) -> Option<String> {
    let bracketed = texts.flat_map(|text| text.split_inclusive('>')).filter_map(|part| {
        part.get(part.rfind('<')?..)
            .filter(|tag| tag.ends_with('>') && tag.len() <= MARKER_MAX_BYTES)
    });
    // Pygmalion's <START> is meant as plain text, and so are most tags that people make up.
    let is_marker = |tag: &str| {
        tag.contains(['|', '｜'])
            || tag.ends_with("_of_turn>")
            || matches!(tag, "<s>" | "</s>" | "<bos>" | "<eos>")
    };
    let unknown: BTreeSet<_> =
        bracketed.filter(|tag| is_marker(tag) && !tokenizer.knows(tag)).collect();
    (!unknown.is_empty()).then(|| Vec::from_iter(unknown).join(" "))
}

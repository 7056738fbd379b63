//! Finds a model's chat template where transformers does.

use std::{collections::BTreeMap, path::Path, sync::Arc, time::SystemTime};

use serde_json::Value;
use tiltyard_domain::prompt::{ChatTemplate, Formatter, RenderError, SpecialTokens, TemplateError};

use super::PromptError;
use crate::{
    ModelError, Tokenizer,
    checkpoint::{
        Json, PROCESSOR_TEMPLATE_FILE, SPECIAL_TOKENS_FILE, TEMPLATE_FILE, TOKENIZER_CONFIG_FILE,
        read_optional_json, read_small,
    },
};

/// Whether it has one, even one that does not work.
pub(super) fn exists(folder: &Path) -> Result<bool, ModelError> {
    Ok(folder.join(TEMPLATE_FILE).exists() || in_json(folder)? != Err(TemplateError::Missing))
}

/// A model's chat template, or why it cannot be used. That matters only to a formatter that needs it.
#[derive(Clone)]
pub struct OwnTemplate(Result<Arc<ChatTemplate>, TemplateError>);

impl OwnTemplate {
    pub fn read(folder: &Path, tokenizer: &Tokenizer) -> Self {
        Self(load(folder, tokenizer).map(Arc::new).map_err(|error| match error {
            PromptError::Render(RenderError::Template(error)) => error,
            other => TemplateError::Failed(other.to_string()),
        }))
    }

    /// `None` if the formatter does without.
    pub(super) fn for_formatter(
        &self,
        formatter: &Formatter,
    ) -> Result<Option<Arc<ChatTemplate>>, RenderError> {
        Ok(formatter.needs_chat_template().then(|| self.0.clone()).transpose()?)
    }
}

/// Its Jinja.
pub(crate) fn source(folder: &Path) -> Result<String, PromptError> {
    match read_small(folder, TEMPLATE_FILE) {
        Ok(bytes) => Ok(String::from_utf8(bytes)
            .map_err(|error| ModelError::malformed(TEMPLATE_FILE, error))?),
        Err(ModelError::MissingFile(_)) => Ok(in_json(folder)?.map_err(RenderError::from)?),
        Err(error) => Err(error.into()),
    }
}

pub(crate) fn load(folder: &Path, tokenizer: &Tokenizer) -> Result<ChatTemplate, PromptError> {
    let (source, config) = (source(folder)?, read_optional_json(folder, TOKENIZER_CONFIG_FILE)?);
    let mut tokens = BTreeMap::new();
    tokens.extend(tokenizer.begin_token().map(|token| ("bos_token".to_owned(), token.to_owned())));
    tokens.extend(named_tokens(&read_optional_json(folder, SPECIAL_TOKENS_FILE)?));
    tokens.extend(named_tokens(&config));
    let tokens = SpecialTokens { named: tokens, initials: tokenizer.control_initials() };
    Ok(ChatTemplate::new(&source, tokens, SystemTime::now).map_err(RenderError::from)?)
}

/// The tokenizer's, or else the processor's, which is the only one that Mistral Small 3.1 has.
fn in_json(folder: &Path) -> Result<Result<String, TemplateError>, ModelError> {
    let read = |file| read_optional_json(folder, file).map(|it| in_config(&it).map(str::to_owned));
    match read(TOKENIZER_CONFIG_FILE)? {
        Err(TemplateError::Missing) => read(PROCESSOR_TEMPLATE_FILE),
        found => Ok(found),
    }
}

/// One template, or a list of named ones.
fn in_config(config: &Json) -> Result<&str, TemplateError> {
    let template = match config.get("chat_template").ok_or(TemplateError::Missing)? {
        Value::Array(named) => {
            let default = named.iter().find(|entry| entry["name"] == "default");
            &default.ok_or(TemplateError::Failed("none in its list is named default".to_owned()))?["template"]
        }
        one => one,
    };
    template.as_str().filter(|source| !source.trim().is_empty()).ok_or(TemplateError::Missing)
}

fn named_tokens(file: &Json) -> impl Iterator<Item = (String, String)> {
    file.iter().filter(|(name, _)| name.ends_with("_token")).filter_map(|(name, token)| {
        Some((name.clone(), token.as_str().or(token["content"].as_str())?.to_owned()))
    })
}

//! All of a model but its weights: enough to write its prompts and to read its replies.

use std::{path::Path, sync::Arc};

use tiltyard_domain::artifact::{Footprint, Role};

use crate::{
    ModelError, Tokenizer,
    architecture::{Architecture, Dimensions},
    cache::CacheLayout,
    checkpoint::{
        CONFIG_FILE, GENERATION_CONFIG_FILE, Json, SPECIAL_TOKENS_FILE, TOKENIZER_CONFIG_FILE,
        read_json, read_optional_json, tokens_at,
    },
};

#[derive(Clone)]
pub struct Outline {
    pub tokenizer: Arc<Tokenizer>,
    pub dimensions: Dimensions,
    pub footprint: Footprint,
    /// Any of these ends a reply.
    pub(crate) end_tokens: Vec<u32>,
    pub(crate) cache_layout: Arc<CacheLayout>,
}

impl Outline {
    /// Of a generator.
    pub fn load(folder: &Path) -> Result<Self, ModelError> {
        let config = read_json(folder, CONFIG_FILE)?;
        Self::assemble(folder, &config, &Architecture::of_artifact(&config, Role::Generator)?)
    }

    pub(crate) fn assemble(
        folder: &Path,
        config: &Json,
        architecture: &Architecture,
    ) -> Result<Self, ModelError> {
        let (dimensions, footprint) = (architecture.dimensions(), architecture.footprint());
        let mut tokenizer = Tokenizer::load(folder)?;
        tokenizer.limit_to(dimensions.vocabulary);
        let end_tokens = end_tokens(folder, config, &tokenizer)?;
        let (tokenizer, cache_layout) = (tokenizer.into(), architecture.cache_layout().into());
        Ok(Self { tokenizer, dimensions, footprint, end_tokens, cache_layout })
    }
}

/// Models name their end-of-turn token in any of four files, so all of them count.
fn end_tokens(folder: &Path, config: &Json, tokenizer: &Tokenizer) -> Result<Vec<u32>, ModelError> {
    let generation = read_optional_json(folder, GENERATION_CONFIG_FILE)?;
    let naming = [
        read_optional_json(folder, TOKENIZER_CONFIG_FILE)?,
        read_optional_json(folder, SPECIAL_TOKENS_FILE)?,
    ];
    let by_name = naming.iter().filter_map(|file| {
        let token = file.get("eos_token")?;
        tokenizer.token(token.as_str().or(token["content"].as_str())?)
    });
    let by_number =
        [config, &generation].into_iter().flat_map(|file| tokens_at(file, "eos_token_id"));
    Ok(by_number.chain(by_name).collect())
}

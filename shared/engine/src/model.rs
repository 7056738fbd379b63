//! A loaded artifact.

use std::path::Path;

use serde_json::Value;
use tiltyard_domain::artifact::Role;
use tiltyard_kernels::{Cpu, Rows};

use crate::{
    ModelError, Tokenizer,
    architecture::{Architecture, Dimensions, Network},
    batch::{Batch, Cache, Run},
    checkpoint::{
        CONFIG_FILE, GENERATION_CONFIG_FILE, Json, Packing, SPECIAL_TOKENS_FILE,
        TOKENIZER_CONFIG_FILE, Tensors, Weights, read_json, read_optional_json,
    },
};

pub struct Model {
    pub tokenizer: Tokenizer,
    pub dimensions: Dimensions,
    pub(crate) cpu: Cpu,
    /// Any of these ends a reply.
    pub(crate) end_tokens: Vec<u32>,
    pub(crate) pad_token: Option<u32>,
    network: Box<dyn Network>,
}

impl Model {
    /// Reads all of the artifact into memory; `folder` is not needed afterwards.
    pub fn load(folder: &Path, role: Role, cpu: Cpu) -> Result<Self, ModelError> {
        let config = read_json(folder, CONFIG_FILE)?;
        let architecture = Architecture::recognize(&config, role)?;
        Self::assemble(folder, &config, &architecture, cpu)
    }

    pub(crate) fn assemble(
        folder: &Path,
        config: &Json,
        architecture: &Architecture,
        cpu: Cpu,
    ) -> Result<Self, ModelError> {
        let weights = Weights {
            cpu,
            tensors: Tensors::open(folder)?,
            packing: Packing::from_config(config, &architecture.unpacked())?,
        };
        let (tokenizer, network) =
            rayon::join(|| Tokenizer::load(folder), || architecture.load(&weights));
        let mut tokenizer = tokenizer?;
        tokenizer.limit_to(architecture.dimensions().vocabulary);
        Ok(Self {
            end_tokens: end_tokens(folder, config, &tokenizer)?,
            pad_token: tokens_at(config, "pad_token_id").next(),
            tokenizer,
            dimensions: architecture.dimensions(),
            cpu,
            network: network?,
        })
    }

    /// The logits after each token, which must all be in the vocabulary and fit the context.
    pub fn logits(&self, tokens: &[u32]) -> Rows {
        let own = &mut Cache::new(self.dimensions, tokens.len());
        self.forward(&mut [Run { shared: None, own, tokens, wanted: tokens.len() }])
    }

    /// The memory that one token takes in a KV cache.
    pub fn cache_bytes_per_token(&self) -> usize {
        self.dimensions.layers * self.dimensions.heads.cache_bytes()
    }

    pub(crate) fn forward(&self, runs: &mut [Run<'_>]) -> Rows {
        self.forward_pairs(runs, &[])
    }

    /// `types` tells, for each token of each run, which text of its pair it belongs to.
    pub(crate) fn forward_pairs(&self, runs: &mut [Run<'_>], types: &[u32]) -> Rows {
        let mut batch = Batch { cpu: self.cpu, heads: self.dimensions.heads, runs, types };
        let logits = self.network.forward(&mut batch);
        batch.finish();
        logits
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

/// A setting that is one token, or a list of them.
fn tokens_at<'a>(file: &'a Json, key: &str) -> impl Iterator<Item = u32> + use<'a> {
    let values = match file.get(key) {
        Some(Value::Array(list)) => &list[..],
        Some(one) => std::slice::from_ref(one),
        None => &[],
    };
    values.iter().filter_map(|value| value.as_u64()?.try_into().ok())
}

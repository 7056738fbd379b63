//! A loaded artifact.

use std::{path::Path, sync::Arc};

use tiltyard_domain::artifact::{Footprint, Role};
use tiltyard_kernels::{Cpu, Rows};

use crate::{
    ModelError, Tokenizer,
    architecture::{Architecture, Dimensions, Network},
    batch::{Batch, Run},
    cache::{Cache, CacheLayout},
    checkpoint::{CONFIG_FILE, Json, Packing, Tensors, Weights, read_json, tokens_at},
    outline::Outline,
};

pub struct Model {
    pub tokenizer: Arc<Tokenizer>,
    pub dimensions: Dimensions,
    pub footprint: Footprint,
    pub(crate) cpu: Cpu,
    end_tokens: Vec<u32>,
    pub(crate) pad_token: Option<u32>,
    pub(crate) cache_layout: Arc<CacheLayout>,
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
            is_unrounded: architecture.is_unrounded,
        };
        let outline = || Outline::assemble(folder, config, architecture);
        let (outline, network) = rayon::join(outline, || architecture.load(&weights));
        let Outline { tokenizer, dimensions, footprint, end_tokens, cache_layout } = outline?;
        let pad_token = tokens_at(config, "pad_token_id").next();
        Ok(Self {
            tokenizer,
            dimensions,
            footprint,
            cpu,
            end_tokens,
            pad_token,
            cache_layout,
            network: network?,
        })
    }

    pub fn outline(&self) -> Outline {
        let (tokenizer, end_tokens) = (Arc::clone(&self.tokenizer), self.end_tokens.clone());
        let Self { dimensions, footprint, .. } = *self;
        let cache_layout = Arc::clone(&self.cache_layout);
        Outline { tokenizer, dimensions, footprint, end_tokens, cache_layout }
    }

    /// The logits after each token, which must all be in the vocabulary and fit the context.
    pub fn logits(&self, tokens: &[u32]) -> Rows {
        let own = &mut self.cache(tokens.len());
        self.forward(&mut [Run { shared: None, own, tokens, wanted: tokens.len() }])
    }

    /// As [`Cache::new`].
    pub(crate) fn cache(&self, text_tokens: usize) -> Cache {
        Cache::new(&self.cache_layout, text_tokens)
    }

    pub(crate) fn forward(&self, runs: &mut [Run<'_>]) -> Rows {
        self.forward_pairs(runs, &[])
    }

    /// `types` tells, for each token of each run, which text of its pair it belongs to.
    pub(crate) fn forward_pairs(&self, runs: &mut [Run<'_>], types: &[u32]) -> Rows {
        let mut batch = Batch::new(self.cpu, runs, types, self.dimensions.is_bidirectional);
        let logits = self.network.forward(&mut batch);
        batch.finish();
        logits
    }
}

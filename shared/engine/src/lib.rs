//! Runs models: their definitions, the KV cache, sampling and best-of-N.
//!
//! Everything here is synchronous. Weights are immutable, and a cache belongs to its request.

pub mod architecture;
mod batch;
mod cache;
pub mod checkpoint;
mod classifier;
mod dimensions;
mod error;
pub mod export;
mod framing;
pub mod generate;
mod model;
mod outline;
pub mod prompter;
mod reward;
mod tokenizer;
pub mod training;
pub mod vocabulary;

pub use self::{
    classifier::Classifier,
    error::ModelError,
    model::Model,
    outline::Outline,
    reward::{Ranking, RewardModel},
    tokenizer::Tokenizer,
};

//! Runs models: their definitions, the KV cache, sampling and best-of-N.
//!
//! Everything here is synchronous. Weights are immutable, and a cache belongs to its request.

pub mod architecture;
mod batch;
pub mod checkpoint;
mod error;
pub mod generate;
mod model;
pub mod prompter;
mod reward;
mod tokenizer;

pub use self::{
    error::ModelError,
    model::Model,
    reward::{Ranking, RewardModel},
    tokenizer::Tokenizer,
};

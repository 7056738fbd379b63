//! The arithmetic: quantization, matrix products and attention. All of Tiltyard's `unsafe` is here.
//!
//! Every row of a result depends on its own inputs alone, through the same operations in the same
//! order, whatever the batch and however many threads there are. A seed can therefore fix a reply.
//!
//! Work is spread over the rayon pool of the calling thread.

/// Runs `$body` with a number that is known at run time, and one of `$choices`, as a constant.
macro_rules! with_const {
    ($name:ident = $value:expr, [$($choice:literal),*], $body:expr) => {
        match $value {
            $($choice => {
                const $name: usize = $choice;
                $body
            })*
            other => unreachable!("there is no kernel for {other}"),
        }
    };
}

mod activation;
mod attention;
mod cpu;
mod delta;
mod float;
mod lanes;
mod layers;
mod logits;
mod matmul;
mod prefetch;
pub mod quantize;
mod rows;
#[allow(unsafe_code)]
mod strips;
mod vectors;

pub use self::{
    activation::Activation,
    attention::{CacheFormat, Heads, LayerCache, Query},
    cpu::Cpu,
    delta::{DeltaHeads, DeltaRun, DeltaState},
    float::Float,
    matmul::Matrix,
    rows::Rows,
};

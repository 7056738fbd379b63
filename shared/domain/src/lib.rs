//! Tiltyard's rules as plain data and synchronous functions.
//!
//! Nothing here reads a file, a clock or a random number: those arrive as arguments.

pub mod arena;
pub mod artifact;
pub mod blend;
pub mod budget;
pub mod chat;
pub mod event;
pub mod experiment;
pub mod failure;
pub mod gpus;
pub mod id;
pub mod latency;
pub mod memory;
pub mod preference;
pub mod progress;
pub mod prompt;
pub mod replies;
pub mod scores;
pub mod sharing;
pub mod spec;
pub mod submission;
pub mod text;
pub mod thoughts;

/// For property tests that try the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}

//! The files that people write: specs, votes, chats, character cards and preference pairs.
//! Each reader takes bytes, and opens no file.

pub mod chats;
pub mod pairs;
pub mod spec;
pub mod text;
pub mod votes;

/// For property tests that try the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}

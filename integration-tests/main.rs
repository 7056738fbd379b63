//! Drives the real binaries against real servers.
//!
//! Tests under `interop` need the tools that `make interop` installs, and are otherwise ignored.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod accuracy;
mod checkpoints;
mod failures;
mod families;
mod harness;
mod intake;
mod interop;
mod life;
mod predictor;
mod prompts;
mod quantize;
mod specs;
mod store;
mod supervision;
mod workers;

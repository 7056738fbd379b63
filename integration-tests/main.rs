//! Drives the real binaries against real servers.
//!
//! Tests under `interop` need the tools that `make interop` installs, and are otherwise ignored.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod access;
mod accuracy;
mod adapters;
mod arena;
mod blends;
mod caches;
mod chaos;
mod checkpoints;
mod compatibility;
mod configuration;
mod damage;
mod defaults;
mod dry_run;
mod endpoints;
mod experiments;
mod failures;
mod families;
mod gateway;
mod harness;
mod identity;
mod intake;
mod interop;
mod layout;
mod life;
mod newcomer;
mod openai;
mod predictor;
mod prompts;
mod quantize;
mod rate;
mod reward;
mod room;
mod scores;
mod sharing;
mod smollm3;
mod specs;
mod store;
mod supervision;
mod telemetry;
mod thinking;
mod tls;
mod token_ids;
mod tokens;
mod upkeep;
mod vllm;
mod workers;

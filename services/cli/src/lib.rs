//! The `tiltyard` command: a client of the admin API, and the supervisor of a local platform.

mod arguments;
mod client;
mod commands;
mod connection;
mod examples;
mod output;
mod platform;
mod show;

use std::process::ExitCode;

use clap::FromArgMatches;
use tiltyard_runtime::{config, process};

pub use crate::platform::find_nats_server;

pub fn main() -> ExitCode {
    let arguments = arguments::Arguments::from_arg_matches(&config::matches(examples::command()))
        .unwrap_or_else(|error| error.exit());
    process::run(|shutdown| async move {
        // Errors can quote a model's files or a server's words.
        let result = commands::run(arguments, shutdown).await;
        result.map_err(|error| anyhow::anyhow!(output::printable(&format!("{error:#}"))))
    })
}

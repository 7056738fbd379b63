//! The `tiltyard` command: a client of the admin API, and the supervisor of a local platform.

mod arguments;
mod client;
mod commands;
mod connection;
mod dispatch;
mod examples;
mod on_demand;
mod output;
mod platform;
mod show;

use std::process::ExitCode;

use clap::FromArgMatches;
use tiltyard_host::{config, process};

pub use crate::platform::find_nats_server;

pub fn command() -> clap::Command {
    examples::command().arg(platform::nats_server_variable())
}

pub fn main(all_settings: config::AllSettings) -> ExitCode {
    let arguments =
        arguments::Arguments::from_arg_matches(&config::matches(examples::command(), all_settings))
            .unwrap_or_else(|error| error.exit());
    process::run(|shutdown| async move {
        // Errors can quote a model's files or a server's words.
        let result = dispatch::run(arguments, all_settings, shutdown).await;
        result.map_err(|error| anyhow::anyhow!(output::printable(&format!("{error:#}"))))
    })
}

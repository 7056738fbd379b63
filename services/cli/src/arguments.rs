//! The command line.

use std::num::NonZeroU32;

use clap::{Parser, Subcommand};
use tiltyard_host::{net::TlsSettings, settings::DataDirSetting};

use crate::{
    client::Remote,
    commands::{
        action::ActionArguments,
        arena::{Command as ArenaCommand, leaderboard::Leaderboard, promote::Promote},
        backup::BackupFile,
        chat::Chat,
        compare::{Compare, Experiments},
        demo::Demo,
        endpoint::Command as EndpointCommand,
        export::Export,
        keys::KeysCommand,
        nats_accounts::NatsAccounts,
        quantize::Quantize,
        rate::Rate,
        reward::Command as RewardCommand,
        submit::{Submit, SubmitOptions},
        teardown::Teardown,
    },
    platform::Tether,
};

/// Tells you which chat model to ship, and serves it. Start with `tiltyard demo`.
#[derive(Parser)]
#[command(name = "tiltyard", version)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// Prints one JSON document; `watch` and `logs -f` print one a line
    #[arg(long, global = true)]
    pub(crate) json: bool,
    #[command(flatten)]
    pub(crate) data_dir: DataDirSetting,
    #[command(flatten)]
    pub(crate) remote: Remote,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Has models answer your chats until it is clear which to ship
    Compare(Compare),
    /// Runs NATS and every service in the foreground, on loopback
    Up {
        /// The HTTP port; 0 takes a free one
        #[arg(long, default_value_t = 8080)]
        port: u16,
        #[command(flatten)]
        tls: TlsSettings,
    },
    /// Compares three settings of a real model, in a scratch data directory
    Demo(Demo),
    #[command(flatten)]
    Client(ClientCommand),
    /// Trains a judge on your users' choices, or checks one against them
    #[command(subcommand)]
    Reward(RewardCommand),
    /// Quantizes a model into a folder, with no platform running
    Quantize(Quantize),
    /// Copies the event log, the votes and the keys into a new file, whether or not the platform is up
    Backup {
        #[command(flatten)]
        target: BackupFile,
        /// Copies all that can be read of a damaged log, and lists what cannot
        #[arg(long)]
        salvage: bool,
    },
    /// Fills a new data directory, or an empty NATS server, from a backup
    Restore {
        #[command(flatten)]
        source: BackupFile,
        /// Makes its keys valid again, though some may have been revoked since
        #[arg(long)]
        enable_keys: bool,
    },
    /// Prints a link that signs a browser in to the console as the admin, once
    Console,
    /// Rates the models in a file of votes, with no platform running
    Rate(Rate),
    /// Keeps developers' accounts current on a nats-server of your own; run one beside each server
    NatsAccounts(NatsAccounts),
    /// Prints a script with which a shell completes these commands
    Completions { shell: clap_complete::Shell },
    /// Becomes a program that is stopped when its parent dies
    #[command(hide = true)]
    Tether(Tether),
}

/// The commands that talk to a running platform.
#[derive(Subcommand)]
pub(crate) enum ClientCommand {
    /// Lists the experiments, or shows one again
    Experiments(Experiments),
    /// Writes a model as a folder that transformers and vLLM load, with its settings
    Export(Export),
    /// Submits a model, and prints its record
    Submit(Submit),
    /// Prints a submission's record
    Status { id: String },
    /// Lists the latest submissions, oldest first
    List {
        #[arg(long, default_value = "1000")]
        limit: NonZeroU32,
        /// Only those that are older than this one
        #[arg(long, value_name = "ID")]
        before: Option<String>,
    },
    /// Prints a model's scores, each with its interval and its judge
    Scores {
        id: String,
        /// Also prints every reply with its verdicts, which --json always has
        #[arg(long)]
        samples: bool,
    },
    /// Lists a submission's events, oldest first
    History { id: String },
    /// Prints a submission's log
    Logs {
        id: String,
        /// Goes on until it is torn down
        #[arg(short, long)]
        follow: bool,
    },
    /// Prints changes of status as they happen
    Watch {
        /// [default: every submission]
        id: Option<String>,
    },
    /// Talks with a deployed model
    Chat(Chat),
    /// Stops a model's service, and keeps its artifacts
    Deactivate(ActionArguments),
    /// Serves an inactive or failed model again, from its artifacts
    Redeploy(ActionArguments),
    /// Scores a deployed model again
    Evaluate(ActionArguments),
    /// Stops a model's service and deletes its artifacts, or ends an experiment and erases its chats
    #[command(visible_alias = "delete")]
    Teardown(Teardown),
    /// Submits a submission's spec again: with --set on the same weights, and otherwise on the newest
    Resubmit {
        id: String,
        #[command(flatten)]
        options: SubmitOptions,
    },
    /// Shows the ratings, best first
    Leaderboard(Leaderboard),
    /// Makes a model the champion, until another is promoted
    Promote(Promote),
    /// Plays battles, takes votes, and exports them
    #[command(subcommand)]
    Arena(ArenaCommand),
    /// Gives a submitted endpoint a new key, or admits it to open battles
    #[command(subcommand)]
    Endpoint(EndpointCommand),
    /// Makes, lists and revokes developers' keys and admin tokens
    #[command(subcommand)]
    Keys(KeysCommand),
    /// Prints the InferenceService that serves a submission on Kubernetes
    Render { id: String },
    /// Checks the log for damage, and compares it with the store and the inference services
    Doctor {
        /// Removes what the log shows to be left over
        #[arg(long)]
        repair: bool,
        /// Also reads every stored file, and checks its sum
        #[arg(long)]
        deep: bool,
    },
}

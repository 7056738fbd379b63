//! The command line.

use std::{num::NonZeroU32, path::PathBuf};

use clap::{Args, Parser, Subcommand};
use tiltyard_domain::spec::Scheme;
use tiltyard_runtime::{
    net::{TlsSettings, Trust},
    settings::{DataDirSetting, NatsSettings},
};
use tiltyard_wire::admin::Change;

use crate::{
    commands::{ArenaCommand, Leaderboard, Promote, Rate},
    platform::Tether,
};

/// Quantizes, serves, stress-checks and scores chat models. Start with `tiltyard demo`.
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

#[derive(Args)]
pub(crate) struct Remote {
    /// The platform's gRPC address [default: from connection.json in the data directory]
    #[arg(long, env = "TILTYARD_SERVER", global = true, value_name = "URL")]
    pub(crate) server: Option<String>,
    /// Your key, or an admin token
    #[arg(long, env = "TILTYARD_TOKEN", global = true, hide_env_values = true)]
    pub(crate) token: Option<String>,
    #[command(flatten)]
    pub(crate) trust: Trust,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Runs NATS and every service in the foreground, on loopback
    Up {
        /// The HTTP port; 0 takes a free one
        #[arg(long, default_value_t = 8080)]
        port: u16,
        #[command(flatten)]
        tls: TlsSettings,
    },
    /// Shows the whole life of a real model, in a scratch data directory
    Demo(Demo),
    #[command(flatten)]
    Client(ClientCommand),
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
    Deactivate(Order),
    /// Serves an inactive or failed model again, from its artifacts
    Redeploy(Order),
    /// Scores a deployed model again
    Evaluate(Order),
    /// Stops a model's service and deletes its artifacts, whatever its status
    #[command(visible_alias = "delete")]
    Teardown(Order),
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

#[derive(Subcommand)]
pub(crate) enum KeysCommand {
    /// Prints a new key, which cannot be shown again
    Create {
        /// The developer whom it stands for
        name: String,
        /// Makes an admin token
        #[arg(long)]
        admin: bool,
    },
    List,
    /// Revokes one key, or all of a developer's
    Revoke {
        #[arg(value_name = "ID|NAME")]
        name: String,
    },
    /// Makes one key valid again after a restore, or all of a developer's
    Enable {
        #[arg(value_name = "ID|NAME")]
        name: String,
    },
}

#[derive(Args)]
pub(crate) struct BackupFile {
    pub(crate) file: PathBuf,
    /// A NATS server of your own [default: that of the data directory]
    #[arg(long, env = "TILTYARD_NATS_URL", value_name = "URL", requires_all = ["nats_user", "nats_password"])]
    pub(crate) nats_url: Option<String>,
    /// A user of the account that holds the streams
    #[arg(long, env = "TILTYARD_NATS_USER")]
    pub(crate) nats_user: Option<String>,
    #[arg(long, env = "TILTYARD_NATS_PASSWORD", hide_env_values = true)]
    pub(crate) nats_password: Option<String>,
}

#[derive(Args)]
pub(crate) struct NatsAccounts {
    /// The file that the server's accounts include
    #[arg(long, value_name = "FILE")]
    pub(crate) file: PathBuf,
    /// The server's pid_file, by which it is told to read that again
    #[arg(long, value_name = "FILE")]
    pub(crate) pid_file: PathBuf,
    #[command(flatten)]
    pub(crate) nats: NatsSettings,
}

#[derive(Args)]
pub(crate) struct Submit {
    /// A spec file (JSON, YAML or TOML), a Hugging Face name, or a model's folder
    #[arg(value_name = "SPEC|REPO")]
    pub(crate) target: String,
    /// Checks the spec and the models, shows a sample prompt, and submits nothing
    #[arg(long, conflicts_with = "wait")]
    pub(crate) dry_run: bool,
    /// Whom an admin submits as
    #[arg(long)]
    pub(crate) developer: Option<String>,
    #[command(flatten)]
    pub(crate) options: SubmitOptions,
}

#[derive(Args)]
pub(crate) struct SubmitOptions {
    /// Changes a field of the spec, such as generation_params.best_of=8
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = change)]
    pub(crate) changes: Vec<Change>,
    /// Follows it until it is deployed or has failed
    #[arg(long)]
    pub(crate) wait: bool,
    /// Repeating a command with the same id makes no second submission
    #[arg(long)]
    pub(crate) request_id: Option<String>,
    /// A Hugging Face token, for a private or gated model; one in the spec wins
    #[arg(long, env = "TILTYARD_HF_AUTH_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    pub(crate) hf_auth_token: Option<String>,
}

#[derive(Args)]
pub(crate) struct Order {
    pub(crate) id: String,
    /// Follows it until that is done
    #[arg(long)]
    pub(crate) wait: bool,
    /// Why, for the log
    #[arg(long)]
    pub(crate) reason: Option<String>,
}

#[derive(Args)]
pub(crate) struct Chat {
    pub(crate) id: String,
    /// Says this, prints the reply, and exits [default: one turn for each line of input]
    #[arg(short, long)]
    pub(crate) message: Option<String>,
    #[command(flatten)]
    pub(crate) persona: Persona,
    /// Fixes the replies
    #[arg(long)]
    pub(crate) seed: Option<u64>,
    /// Also prints every candidate with its score
    #[arg(long)]
    pub(crate) candidates: bool,
}

#[derive(Args)]
pub(crate) struct Persona {
    #[arg(long, default_value = "Bot")]
    pub(crate) bot_name: String,
    /// Who the bot is
    #[arg(long, default_value = "A friendly companion who likes a good conversation.")]
    pub(crate) memory: String,
}

#[derive(Args)]
pub(crate) struct Demo {
    /// A Hugging Face name or a folder
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    pub(crate) model: String,
    /// A reward model, which then picks the best of four replies
    #[arg(long)]
    pub(crate) reward: Option<String>,
}

#[derive(Args)]
pub(crate) struct Quantize {
    /// A Hugging Face name or a folder, of a generator or a reward model
    pub(crate) model: String,
    /// A new or empty folder
    #[arg(long, value_name = "DIR")]
    pub(crate) out: PathBuf,
    /// int8 or int4
    #[arg(long, default_value_t, value_parser = scheme)]
    pub(crate) scheme: Scheme,
    /// A branch, tag or commit
    #[arg(long)]
    pub(crate) revision: Option<String>,
    /// What does the rounding; the result is the same
    #[arg(long, env = "TILTYARD_DEVICE", default_value = "auto", value_parser = ["auto", "cpu", "cuda"])]
    pub(crate) device: String,
}

fn change(text: &str) -> Result<Change, &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as key=value")?;
    Ok(Change { key: key.trim().to_owned(), value: value.to_owned() })
}

fn scheme(text: &str) -> Result<Scheme, &'static str> {
    text.parse().map_err(|_| "use int8 or int4")
}

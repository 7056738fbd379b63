//! The inference service: one model, its reward model, and their HTTP routes.

mod artifacts;
mod call;
mod error;
mod http;
mod predictor;
mod priority;
mod request_memory;
mod runner;
mod vllm;

use std::{
    fs::File,
    io::{IsTerminal, Read},
    net::IpAddr,
    num::NonZeroUsize,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Context;
use clap::{CommandFactory, Parser};
use serde_json::json;
use tiltyard_domain::spec::{Draft, Spec};
use tiltyard_formats::spec::{Format, SPEC_MAX_BYTES, Written};
use tiltyard_host::{
    config,
    net::{Listener, TlsSettings},
    process,
};
use tiltyard_store::StoreSettings;

use crate::{
    artifacts::{Artifacts, OtherServer},
    predictor::Predictor,
    runner::Limits,
};

/// Serves a quantized model with reward-ranked best-of-N.
#[derive(Parser)]
#[command(name = "tiltyard-predictor", version)]
#[command(
    after_help = "Examples:\n  tiltyard-predictor --model smollm2 --spec spec.yaml --port 8000"
)]
struct Arguments {
    #[command(flatten)]
    artifacts: Artifacts,
    /// A spec file, for its formatters and generation_params
    #[arg(long, value_name = "FILE")]
    spec: Option<PathBuf>,
    /// Serves several submissions, whose requests bring their settings and need at most this much KV cache
    #[arg(long, value_name = "TOKENS", conflicts_with = "spec")]
    needed_tokens: Option<u32>,
    #[command(flatten)]
    server: OtherServer,
    /// Only copies the model from S3 into this folder, and checks it
    #[arg(long, value_name = "DIR")]
    fetch_to: Option<PathBuf>,
    /// The model's name in the routes [default: the name of its folder]
    #[arg(long)]
    name: Option<String>,
    #[arg(long, default_value = "127.0.0.1")]
    host: IpAddr,
    /// 0 takes a free one
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// A folder of its own, for artifacts from S3 while they load [default: the system's temporary folder]
    #[arg(long, value_name = "DIR")]
    scratch: Option<PathBuf>,
    /// [default: one for each core]
    #[arg(long, env = "TILTYARD_THREADS")]
    threads: Option<NonZeroUsize>,
    /// Answers only those who send this as their bearer token
    #[arg(long, env = "TILTYARD_PREDICTOR_KEY", hide_env_values = true)]
    key: Option<String>,
    #[command(flatten)]
    tls: TlsSettings,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    store: StoreSettings,
}

pub fn command() -> clap::Command {
    Arguments::command()
}

pub fn main(all_settings: config::AllSettings) -> ExitCode {
    let arguments = config::parse::<Arguments>(all_settings);
    process::run(|shutdown| async move {
        if let Some(folder) = arguments.fetch_to.clone() {
            let fetch = artifacts::fetch(&arguments.artifacts, folder, &arguments.store);
            return shutdown
                .run_until_cancelled(fetch)
                .await
                .context("interrupted before the end")?;
        }
        shutdown.run_until_cancelled(serve(arguments)).await.unwrap_or(Ok(()))
    })
}

async fn serve(arguments: Arguments) -> anyhow::Result<()> {
    let spec = read_spec(arguments.spec.as_deref(), arguments.needed_tokens.is_some())?;
    let listener = Listener::bind((arguments.host, arguments.port).into(), &arguments.tls).await?;
    let threads = arguments.threads.map_or(0, NonZeroUsize::get);
    rayon::ThreadPoolBuilder::new().num_threads(threads).build_global()?;

    let scratch = arguments
        .scratch
        .inspect(|own| artifacts::clear_downloads(own))
        .unwrap_or_else(std::env::temp_dir);
    if std::io::stderr().is_terminal() {
        eprintln!("Loading {}", arguments.artifacts.first());
    }
    let folder_name = Path::new(arguments.artifacts.first())
        .file_name()
        .map(|name| name.to_string_lossy().into_owned());
    let name = arguments.name.or(folder_name).unwrap_or_else(|| "model".to_owned());
    let (loaded, own_server) = artifacts::load(
        &arguments.artifacts,
        (&arguments.server, &name),
        spec,
        &arguments.store,
        &scratch,
    )
    .await?;
    let routes = http::routes(
        Predictor::start(name, loaded, arguments.needed_tokens, arguments.limits)?,
        arguments.key,
    );
    process::announce_ready(&[&listener.url()]);
    let Some((mut vllm, _download)) = own_server else { return listener.serve(routes).await };
    tokio::select! {
        result = listener.serve(routes) => result,
        error = vllm.ended() => Err(error),
    }
}

fn read_spec(path: Option<&Path>, is_shared: bool) -> anyhow::Result<Spec> {
    let read = |path: &Path| {
        let mut bytes = Vec::new();
        File::open(path)?.take(SPEC_MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        anyhow::Ok(Written::read(&bytes, Format::of(path))?)
    };
    let written = match path {
        Some(path) => read(path).with_context(|| format!("cannot use {}", path.display()))?,
        // The models' own templates may not work, which must fail only those who ask for them.
        None if is_shared => {
            Written::from_json(json!({"formatter": "pygmalion", "reward_formatter": "pygmalion"}))
        }
        None => Written::default(),
    };
    // The model comes from --model, whatever the file says.
    let draft = Draft {
        model_repo: "unused".to_owned(),
        revision: None,
        reward_repo: None,
        reward_base_repo: None,
        endpoint: None,
        ..written.draft
    };
    written.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    Ok(Written { draft, ..written }.resolve()?)
}

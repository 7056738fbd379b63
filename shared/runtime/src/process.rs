//! The life of a service's process: telemetry, readiness and shutdown.

use std::{
    env,
    io::{self, IsTerminal, Write},
    path::PathBuf,
    process::ExitCode,
    thread,
    time::Duration,
};

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

/// When set, the process stops at the end of its standard input. A parent that holds the other end
/// of that pipe is then never outlived, however it dies.
pub const TETHERED: &str = "TILTYARD_TETHERED";

/// Starts the one line that a service prints once it works. Its address may follow.
pub const READY: &str = "ready";

/// How long threads that cannot be cancelled may hold up the exit.
const EXIT_GRACE: Duration = Duration::from_secs(1);

/// Runs `service` to its end. The token tells it when it has been asked to stop.
pub fn run<F>(service: impl FnOnce(CancellationToken) -> F) -> ExitCode
where
    F: Future<Output = anyhow::Result<()>>,
{
    let filter =
        EnvFilter::try_from_env("TILTYARD_LOG").unwrap_or_else(|_| "warn,tiltyard=info".into());
    let telemetry = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr);
    telemetry.with_ansi(io::stderr().is_terminal()).init();

    let result = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(async { service(shutdown_token()?).await });
        runtime.shutdown_timeout(EXIT_GRACE);
        result
    });
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

pub fn announce_ready(address: Option<&str>) {
    // Nobody may be listening, and that is no reason to stop.
    writeln!(io::stdout(), "{READY} {}", address.unwrap_or_default()).ok();
}

/// Another of Tiltyard's programs, which are installed side by side.
pub fn sibling(name: &str) -> io::Result<PathBuf> {
    Ok(env::current_exe()?.with_file_name(name))
}

fn shutdown_token() -> io::Result<CancellationToken> {
    let shutdown = CancellationToken::new();
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let (mut signal, shutdown) = (signal(kind)?, shutdown.clone());
        tokio::spawn(async move {
            signal.recv().await;
            shutdown.cancel();
        });
    }
    if env::var_os(TETHERED).is_some() {
        let shutdown = shutdown.clone();
        thread::spawn(move || {
            io::copy(&mut io::stdin(), &mut io::sink()).ok();
            shutdown.cancel();
        });
    }
    Ok(shutdown)
}

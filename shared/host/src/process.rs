//! The life of a service's process: telemetry, readiness and shutdown.

use std::{
    env,
    io::{self, Write},
    panic,
    path::PathBuf,
    process::{ExitCode, ExitStatus, Stdio},
    thread,
    time::Duration,
};

use serde::de::DeserializeOwned;
use tiltyard_domain::failure::{Failure, Fault};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;

use crate::telemetry::Telemetry;

/// When set, the process stops at the end of its standard input. A parent that holds the other end
/// of that pipe is then never outlived, however it dies.
pub const TETHERED: &str = "TILTYARD_TETHERED";

/// Starts the one line that a service prints once it works. Its addresses follow.
pub const READY: &str = "ready";

/// The exit code after a fault that may pass: `EX_TEMPFAIL`, of sysexits.h.
pub const PASSING_FAULT: u8 = 75;

/// How long threads that cannot be cancelled may hold up the exit.
const EXIT_GRACE: Duration = Duration::from_secs(1);

/// Runs `service` to its end. The token tells it when it has been asked to stop.
pub fn run<F>(service: impl FnOnce(CancellationToken) -> F) -> ExitCode
where
    F: Future<Output = anyhow::Result<()>>,
{
    let result = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        let telemetry = runtime.block_on(async { Telemetry::start() })?;
        let result = runtime.block_on(async { service(shutdown_token()?).await });
        drop(telemetry);
        runtime.shutdown_timeout(EXIT_GRACE);
        result
    });
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            writeln!(io::stderr(), "error: {error:#}").ok();
            let fault = error.downcast_ref::<Failure>().map(|failure| failure.fault);
            if fault == Some(Fault::Passing) { PASSING_FAULT.into() } else { ExitCode::FAILURE }
        }
    }
}

pub fn announce_ready(addresses: &[&str]) {
    // Nobody may be listening, and that is no reason to stop.
    writeln!(io::stdout(), "{READY} {}", addresses.join(" ")).ok();
}

/// Another of Tiltyard's programs, which are installed side by side.
pub fn sibling(name: &str) -> io::Result<PathBuf> {
    Ok(env::current_exe()?.with_file_name(name))
}

/// Runs CPU work off the async threads, which must stay free to serve requests and renew leases.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(cause)) => panic::resume_unwind(cause),
        // The runtime is shutting down, and is about to drop this task.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Runs one of Tiltyard's programs that reports in JSON lines, and stops it when `stop` is cancelled.
/// Returns how it ended, and its error if it gave one.
pub async fn run_reporting<Line: DeserializeOwned>(
    mut command: Command,
    stop: &CancellationToken,
    mut on_line: impl FnMut(Line),
) -> io::Result<(ExitStatus, String)> {
    command.env(TETHERED, "1").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn()?;
    let mut lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
    while let Some(Ok(Some(line))) = stop.run_until_cancelled(lines.next_line()).await {
        serde_json::from_str(&line).into_iter().for_each(&mut on_line);
    }
    // Waiting closes its input, which stops it if it is still at work.
    let ended = child.wait_with_output().await?;
    let said = String::from_utf8_lossy(&ended.stderr);
    Ok((ended.status, said.trim().trim_start_matches("error: ").to_owned()))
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

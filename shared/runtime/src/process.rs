//! The life of a service's process: telemetry, readiness and shutdown.

use std::{
    env,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
    thread,
    time::Duration,
};

use tiltyard_domain::failure::{Failure, Fault};
use tokio::signal::unix::{SignalKind, signal};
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
            eprintln!("error: {error:#}");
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

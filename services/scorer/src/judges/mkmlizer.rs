//! Has the mkmlizer's own program fetch and convert a model.

use std::{ffi::OsStr, path::Path};

use tiltyard_domain::{
    failure::{Failure, Fault},
    progress::Report,
};
use tiltyard_host::process;
use tiltyard_log::worker::Reporter;
use tokio::process::Command;
use tokio_util::sync::CancellationToken;

use super::faulty;

/// `model` is a Hub name or an absolute path. `report` hears only of progress.
pub(crate) async fn quantize(
    model: &OsStr,
    flags: &[&str],
    artifact: &Path,
    report: &Reporter,
) -> Result<(), Failure> {
    let broken = |error| {
        faulty(format!("cannot run tiltyard-mkmlizer, which belongs beside the scorer: {error}"))
    };
    let mut command = Command::new(process::sibling("tiltyard-mkmlizer").map_err(broken)?);
    command.arg("quantize").arg(model).args(flags).args(["--device", "cpu", "--out"]).arg(artifact);
    // Its standard error should hold nothing but the reason for a failure.
    command.env("TILTYARD_LOG", "off").kill_on_drop(true);
    let progress = |said| {
        if matches!(said, Report::Progress { .. }) {
            report(said)
        }
    };
    let (status, said) = process::run_reporting(command, &CancellationToken::new(), progress)
        .await
        .map_err(broken)?;
    let failure = faulty(said);
    match status.code() {
        Some(0) => Ok(()),
        Some(code) if code == i32::from(process::PASSING_FAULT) => {
            Err(Failure { fault: Fault::Passing, ..failure })
        }
        Some(_) => Err(failure),
        None => Err(Failure { fault: Fault::Passing, ..faulty("the mkmlizer was killed") }),
    }
}

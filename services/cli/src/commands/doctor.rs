//! `doctor`.

use anyhow::ensure;
use tiltyard_wire::admin::DoctorRequest;

use crate::{
    client::{Client, answer},
    output::{Output, note},
    show,
};

/// Fails while anything is left to put right.
pub(crate) async fn run(
    client: &mut Client,
    repair: bool,
    deep: bool,
    output: Output,
) -> anyhow::Result<()> {
    if deep {
        note("Reading every stored file, which can take long");
    }
    let report = answer(client.doctor(DoctorRequest { repair, deep }).await)?;
    output.document(&report, |report| show::findings(&report.findings))?;
    let left = report.findings.iter().filter(|finding| !finding.repaired).count();
    ensure!(left == 0, "the platform needs attention; findings that are left: {left}");
    Ok(())
}

//! The work of `tiltyard reward` on a file of pairs. It tells that command of itself in JSON lines.

mod check;
mod spool;
mod train;
mod workspace;

use std::io::{self, Write};

use serde::Serialize;
use tiltyard_domain::progress::{Report, Said};

pub(crate) use self::{check::CheckPairs, train::Train};

fn report(report: Report) {
    // If nobody listens, this process is about to be stopped.
    say(&Said::<()>::Report(report)).ok();
}

fn say(line: &Said<impl Serialize>) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::json!(line))
}

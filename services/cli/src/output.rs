//! Results go to standard output; progress goes to standard error, as a bar on a terminal and as
//! plain lines elsewhere.

use std::{
    io::{self, IsTerminal, Write},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use tiltyard_domain::{
    progress::{Level, Report},
    text::size,
};

pub(crate) use tiltyard_domain::text::printable;

const BAR: &str = "{msg} [{bar:30}] {decimal_bytes}/{decimal_total_bytes}, {eta} left";
/// Without a terminal, progress gets a line each time that it passes one of this many parts.
const PLAIN_STEPS: u64 = 4;

/// How results are printed.
#[derive(Clone, Copy)]
pub(crate) struct Output {
    pub(crate) json: bool,
}

impl Output {
    pub(crate) fn document<T: Serialize>(
        self,
        value: &T,
        as_text: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<()> {
        print(&if self.json {
            serde_json::to_string_pretty(value)?
        } else {
            printable(&as_text(value))
        })
    }

    /// One item of a stream that may never end.
    pub(crate) fn item<T: Serialize>(
        self,
        value: &T,
        as_text: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<()> {
        print(&if self.json { serde_json::to_string(value)? } else { printable(&as_text(value)) })
    }
}

pub(crate) fn print(text: &str) -> anyhow::Result<()> {
    match writeln!(io::stdout(), "{text}") {
        // The reader, such as `head`, has all that it wants.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => std::process::exit(0),
        result => Ok(result?),
    }
}

/// A line for the person at the terminal, which is no part of the result.
pub(crate) fn note(text: &str) {
    writeln!(io::stderr(), "{}", printable(text)).ok();
}

pub(crate) fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| note(&format!("warning: {warning}")));
}

/// Says so, if reading standard input means waiting for a person.
pub(crate) fn standard_input() -> io::Stdin {
    if io::stdin().is_terminal() {
        note("Reading standard input. Ctrl-D ends it.");
    }
    io::stdin()
}

pub(crate) fn log_line(level: Level, text: &str) -> String {
    match level {
        Level::Info => text.to_owned(),
        Level::Warning => format!("WARNING {}", text.trim_start()),
        Level::Error => format!("ERROR {}", text.trim_start()),
    }
}

/// Shows the lines and the progress of running work.
#[derive(Default)]
pub(crate) struct Narrator {
    bar: Option<ProgressBar>,
    plain_step: u64,
}

impl Narrator {
    pub(crate) fn show(&mut self, report: Report) {
        match report {
            Report::Line { level, text } => {
                // Work that has something new to say has finished with its bar.
                *self = Self::default();
                note(&log_line(level, &text));
            }
            Report::Progress { task, done_bytes, total_bytes } if io::stderr().is_terminal() => {
                let bar = self.bar.get_or_insert_with(|| {
                    let style = ProgressStyle::with_template(BAR).expect("the template is valid");
                    ProgressBar::new(total_bytes).with_style(style.progress_chars("=> "))
                });
                bar.set_message(printable(&task));
                bar.set_length(total_bytes);
                bar.set_position(done_bytes);
            }
            Report::Progress { task, done_bytes, total_bytes } => {
                let step = done_bytes.saturating_mul(PLAIN_STEPS) / total_bytes.max(1);
                if step > self.plain_step {
                    self.plain_step = step;
                    note(&format!("{task}: {} of {}", size(done_bytes), size(total_bytes)));
                }
            }
        }
    }
}

impl Drop for Narrator {
    fn drop(&mut self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
        }
    }
}

/// Says what `work` is, if it takes longer than a person waits without wondering.
pub(crate) async fn announcing_delay<T>(what: &str, work: impl Future<Output = T>) -> T {
    const SILENT_WAIT: Duration = Duration::from_secs(5);
    let mut work = std::pin::pin!(work);
    match tokio::time::timeout(SILENT_WAIT, &mut work).await {
        Ok(result) => result,
        Err(_) => {
            note(what);
            work.await
        }
    }
}

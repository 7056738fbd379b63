//! The files that the children's standard error goes to.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Context;
use tiltyard_host::DataDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::unix::pipe::Receiver,
};

/// A larger log is moved to `<name>.log.1`, in place of the one before.
const ROTATED_AT_BYTES: u64 = 10_000_000;
const LAST_LINES: usize = 5;

pub(super) type Listener = Arc<dyn Fn(&str) + Send + Sync>;

pub(super) struct Log {
    pub(super) path: PathBuf,
    file: File,
    /// Where this run's part begins.
    start: u64,
}

impl Log {
    pub(super) fn open(data_dir: &DataDir, name: &str) -> anyhow::Result<Self> {
        let path = folder(data_dir).join(format!("{name}.log"));
        let file = fs::create_dir_all(folder(data_dir))
            .and_then(|()| File::options().create(true).append(true).open(&path));
        let file = file.with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { path, file, start: 0 })
    }

    /// Returns the file, for a new run to append to.
    pub(super) fn begin_run(&mut self) -> io::Result<File> {
        self.start = self.file.metadata()?.len();
        self.file.try_clone()
    }

    /// Of this run, indented.
    pub(super) fn last_words(&self) -> String {
        let mut bytes = Vec::new();
        let read = |mut file: File| {
            let has_rotated = file.metadata()?.len() < self.start;
            file.seek(SeekFrom::Start(if has_rotated { 0 } else { self.start }))?;
            file.read_to_end(&mut bytes)
        };
        File::open(&self.path).and_then(read).ok();
        let text = String::from_utf8_lossy(&bytes);
        let lines = Vec::from_iter(text.lines().filter(|line| !line.is_empty()));
        lines[lines.len().saturating_sub(LAST_LINES)..].join("\n  ")
    }
}

/// Copies a child's lines to `file`, and shows each to `listener` even if that fails.
pub(super) async fn relay(lines: Receiver, mut file: File, listener: Listener) {
    let mut lines = BufReader::new(lines).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        let line = String::from_utf8_lossy(&line) + "\n";
        listener(&line);
        file.write_all(line.as_bytes()).ok();
    }
}

/// The services' logs, and those of the predictors that are running.
pub(super) fn rotate_all(data_dir: &DataDir) {
    let predictors = entries(&data_dir.services()).flat_map(|run| entries(&run));
    let files = entries(&folder(data_dir)).chain(predictors);
    for log in files.filter(|file| file.extension().is_some_and(|it| it == "log")) {
        rotate(&log).ok();
    }
}

/// Its writer keeps it open, so it is copied and emptied.
fn rotate(log: &Path) -> io::Result<()> {
    if fs::metadata(log)?.len() > ROTATED_AT_BYTES {
        fs::copy(log, log.with_extension("log.1"))?;
        File::options().write(true).open(log)?.set_len(0)?;
    }
    Ok(())
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn folder(data_dir: &DataDir) -> PathBuf {
    data_dir.root().join("logs")
}

//! A supervised process, which does not outlive this one.

use std::{
    convert::Infallible,
    ffi::OsString,
    fs::{self, File},
    io::{Read, Seek, SeekFrom},
    os::unix::process::{CommandExt, parent_id},
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow, ensure};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tiltyard_runtime::{DataDir, process};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{ChildStdin, Command},
    sync::Notify,
    time::{sleep, timeout},
};

use crate::output::note;

const STOP_LIMIT: Duration = Duration::from_secs(15);
pub(super) const SILENT_WAIT: Duration = Duration::from_secs(5);
const LAST_LINES: usize = 5;
const RESTART_DELAY_MIN: Duration = Duration::from_millis(100);
const RESTART_DELAY_MAX: Duration = Duration::from_secs(10);
const STEADY_LIFE: Duration = Duration::from_secs(2);

pub(super) struct Child {
    pub(super) name: &'static str,
    /// For the next start.
    pub(super) command: Command,
    /// Has it sent the signal to read its settings again.
    pub(super) reload: Arc<Notify>,
    process: tokio::process::Child,
    /// Tiltyard's services stop when this closes.
    tether: Option<ChildStdin>,
    log: PathBuf,
    /// Where this run's part of the log begins.
    log_start: u64,
}

impl Child {
    pub(super) fn spawn(
        name: &'static str,
        mut command: Command,
        data_dir: &DataDir,
    ) -> anyhow::Result<Self> {
        let folder = data_dir.root().join("logs");
        let log = folder.join(format!("{name}.log"));
        let file = fs::create_dir_all(folder)
            .and_then(|()| File::options().create(true).append(true).open(&log));
        let file = file.with_context(|| format!("cannot write {}", log.display()))?;
        let log_start = file.metadata()?.len();
        // In a group of its own it does not hear Ctrl-C, and is stopped in its turn.
        command.env(process::TETHERED, "1").stdin(Stdio::piped()).stderr(file).process_group(0);
        let mut process = start(&mut command)?;
        let (tether, reload) = (process.stdin.take(), Arc::default());
        Ok(Self { name, command, reload, process, tether, log, log_start })
    }

    /// Starts it again whenever it stops; more slowly each time, while it stops soon after starting.
    pub(super) async fn keep_alive(&mut self) -> Infallible {
        let (mut delay, reload) = (RESTART_DELAY_MIN, Arc::clone(&self.reload));
        loop {
            let started = Instant::now();
            let death = loop {
                tokio::select! {
                    death = self.death() => break death,
                    () = reload.notified() => pid(&self.process).map(|pid| kill_process(pid, Signal::HUP)),
                };
            };
            let was_steady = started.elapsed() > STEADY_LIFE;
            delay = if was_steady { RESTART_DELAY_MIN } else { RESTART_DELAY_MAX.min(delay * 2) };
            note(&format!("warning: {death}\nStarting it again in {:.1}s", delay.as_secs_f64()));
            sleep(delay).await;
            self.log_start = fs::metadata(&self.log).map_or(0, |log| log.len());
            match start(&mut self.command) {
                Ok(mut process) => (self.tether, self.process) = (process.stdin.take(), process),
                Err(error) => note(&format!("warning: {error:#}")),
            }
        }
    }

    /// Waits for the line that says it works, and returns the addresses in that line.
    pub(super) async fn ready(&mut self) -> anyhow::Result<Vec<String>> {
        let mut lines =
            BufReader::new(self.process.stdout.take().context("its output is not piped")?).lines();
        let line = match timeout(SILENT_WAIT, lines.next_line()).await {
            Ok(line) => line,
            Err(_) => {
                note(&format!("Waiting for the {}; its log is {}", self.name, self.log.display()));
                lines.next_line().await
            }
        };
        match line?.as_deref().and_then(|line| line.strip_prefix(process::READY)) {
            Some(addresses) => Ok(addresses.split_whitespace().map(str::to_owned).collect()),
            None => Err(self.death().await),
        }
    }

    /// Waits until it stops by itself, and says why it did.
    pub(super) async fn death(&mut self) -> anyhow::Error {
        let status = self
            .process
            .wait()
            .await
            .map_or_else(|error| error.to_string(), |status| status.to_string());
        let mut log = String::new();
        let read = |mut file: File| {
            file.seek(SeekFrom::Start(self.log_start)).and_then(|_| file.read_to_string(&mut log))
        };
        File::open(&self.log).and_then(read).ok();
        let lines: Vec<_> = log.lines().filter(|line| !line.is_empty()).collect();
        let last_words = lines[lines.len().saturating_sub(LAST_LINES)..].join("\n  ");
        anyhow!(
            "the {} stopped ({status}); its log {} ends:\n  {last_words}",
            self.name,
            self.log.display()
        )
    }

    pub(super) async fn stop(mut self) {
        // A signal, because nats-server does not watch its standard input.
        pid(&self.process).map(|pid| kill_process(pid, Signal::INT));
        if timeout(STOP_LIMIT, self.process.wait()).await.is_err() {
            pid(&self.process).map(|group| kill_process_group(group, Signal::KILL));
            self.process.wait().await.ok();
        }
    }
}

/// Turns this process into a program that does not watch its standard input, after asking Linux to
/// stop it when `parent` dies. The signal follows the thread that started us, which is the main one.
pub(crate) fn tether(parent: u32, program: &Path, arguments: &[OsString]) -> anyhow::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(Signal::INT))?;
    ensure!(parent_id() == parent, "the platform has already stopped");
    let error = std::process::Command::new(program).args(arguments).exec();
    Err(error).with_context(|| format!("cannot run {}", program.display()))
}

fn start(command: &mut Command) -> anyhow::Result<tokio::process::Child> {
    command.spawn().with_context(|| cannot_run(command.as_std().get_program().as_ref()))
}

pub(crate) fn cannot_run(program: &Path) -> String {
    format!(
        "cannot run {}, though Tiltyard's programs belong together in one folder",
        program.display()
    )
}

/// `None` once it has been waited for, after which the number could be anyone's.
fn pid(child: &tokio::process::Child) -> Option<Pid> {
    Pid::from_raw(child.id()?.try_into().ok()?)
}

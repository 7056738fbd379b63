//! A supervised process.

use std::{
    convert::Infallible,
    io,
    path::Path,
    process::Stdio,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow};
use futures_util::future::LocalBoxFuture;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tiltyard_host::{DataDir, process};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::unix::pipe::Receiver,
    process::{ChildStdin, Command},
    sync::Notify,
    task::JoinHandle,
    time::{sleep, timeout},
};

use super::logs::{Listener, Log, relay};
use crate::output::{announcing_delay, note};

const STOP_LIMIT: Duration = Duration::from_secs(15);
const RESTART_DELAY_MIN: Duration = Duration::from_millis(100);
const RESTART_DELAY_MAX: Duration = Duration::from_secs(10);
const STEADY_LIFE: Duration = Duration::from_secs(2);

type Precondition = Box<dyn Fn() -> LocalBoxFuture<'static, anyhow::Result<()>>>;

pub(super) struct Child {
    pub(super) name: &'static str,
    /// For the next start.
    pub(super) command: Command,
    /// It is not started again while this fails.
    pub(super) precondition: Option<Precondition>,
    pub(super) orders: Arc<Orders>,
    log: Log,
    listener: Option<Listener>,
    run: Run,
}

#[derive(Default)]
pub(super) struct Orders {
    /// Has it sent the signal to read its settings again.
    pub(super) reload: Notify,
    pub(super) restart: Notify,
}

struct Run {
    process: tokio::process::Child,
    /// Tiltyard's services stop when this closes.
    _tether: Option<ChildStdin>,
    relay: Option<JoinHandle<()>>,
}

impl Run {
    fn start(
        command: &mut Command,
        log: &mut Log,
        listener: Option<Listener>,
    ) -> anyhow::Result<Self> {
        let file = log.begin_run()?;
        let relay = match listener {
            Some(listener) => {
                let (lines, writer) = io::pipe()?;
                // It holds a reading end too, or a line that it logs after our death would kill it.
                command.stdin(lines.try_clone()?).stderr(writer);
                Some(tokio::spawn(relay(Receiver::from_owned_fd(lines.into())?, file, listener)))
            }
            None => {
                command.stderr(file);
                None
            }
        };
        let process = command.spawn();
        // The relay ends only once our copy of the writing end is closed.
        command.stderr(Stdio::null());
        let mut process =
            process.with_context(|| cannot_run(command.as_std().get_program().as_ref()))?;
        Ok(Self { _tether: process.stdin.take(), process, relay })
    }

    /// `None` once it has been waited for, after which the number could be anyone's.
    fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.process.id()?.try_into().ok()?)
    }
}

impl Child {
    /// A `listener` hears each line of its log.
    pub(super) fn spawn(
        name: &'static str,
        mut command: Command,
        data_dir: &DataDir,
        listener: Option<Listener>,
    ) -> anyhow::Result<Self> {
        let mut log = Log::open(data_dir, name)?;
        // In a group of its own it does not hear Ctrl-C, and is stopped in its turn.
        command.env(process::TETHERED, "1").stdin(Stdio::piped()).process_group(0);
        let run = Run::start(&mut command, &mut log, listener.clone())?;
        Ok(Self { name, command, precondition: None, orders: Arc::default(), log, listener, run })
    }

    /// Starts it again whenever it stops; more slowly each time, while it stops soon after starting.
    pub(super) async fn keep_alive(&mut self) -> Infallible {
        let (mut delay, orders) = (RESTART_DELAY_MIN, Arc::clone(&self.orders));
        loop {
            let started = Instant::now();
            let death = loop {
                tokio::select! {
                    death = self.death() => break Some(death),
                    () = orders.restart.notified() => break None,
                    () = orders.reload.notified() => self.run.pid().map(|pid| kill_process(pid, Signal::HUP)),
                };
            };
            let was_steady = started.elapsed() > STEADY_LIFE;
            delay = if was_steady { RESTART_DELAY_MIN } else { RESTART_DELAY_MAX.min(delay * 2) };
            match death {
                Some(death) => note(&format!(
                    "warning: {death}\nStarting it again in {:.1}s",
                    delay.as_secs_f64()
                )),
                None => self.stop().await,
            }
            sleep(delay).await;
            while let Err(error) = self.start_again().await {
                note(&format!("warning: the {} cannot start: {error:#}", self.name));
                sleep(RESTART_DELAY_MAX).await;
            }
        }
    }

    async fn start_again(&mut self) -> anyhow::Result<()> {
        if let Some(precondition) = &self.precondition {
            precondition().await?;
        }
        self.run = Run::start(&mut self.command, &mut self.log, self.listener.clone())?;
        Ok(())
    }

    /// Waits for the line that says it works, and returns the addresses in that line.
    pub(super) async fn ready(&mut self) -> anyhow::Result<Vec<String>> {
        let output = self.run.process.stdout.take().context("its output is not piped")?;
        let waiting =
            format!("Waiting for the {}; its log is {}", self.name, self.log.path.display());
        let line = announcing_delay(&waiting, BufReader::new(output).lines().next_line()).await?;
        match line.as_deref().and_then(|line| line.strip_prefix(process::READY)) {
            Some(addresses) => Ok(addresses.split_whitespace().map(str::to_owned).collect()),
            None => Err(self.death().await),
        }
    }

    /// Waits until it stops by itself, and says why it did.
    pub(super) async fn death(&mut self) -> anyhow::Error {
        let status = self.run.process.wait().await;
        let status = status.map_or_else(|error| error.to_string(), |status| status.to_string());
        if let Some(relay) = self.run.relay.take() {
            relay.await.ok();
        }
        let (path, last_words) = (self.log.path.display(), self.log.last_words());
        anyhow!("the {} stopped ({status}); its log {path} ends:\n  {last_words}", self.name)
    }

    pub(super) async fn stop(&mut self) {
        // A signal, because nats-server does not watch its standard input.
        self.run.pid().map(|pid| kill_process(pid, Signal::INT));
        if timeout(STOP_LIMIT, self.run.process.wait()).await.is_err() {
            self.run.pid().map(|group| kill_process_group(group, Signal::KILL));
            self.run.process.wait().await.ok();
        }
    }
}

pub(crate) fn cannot_run(program: &Path) -> String {
    format!(
        "cannot run {}, though Tiltyard's programs belong together in one folder",
        program.display()
    )
}

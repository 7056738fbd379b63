//! Has Linux stop a child when this process dies, however that happens.

use std::{
    env,
    ffi::OsString,
    io,
    os::unix::process::{CommandExt, parent_id},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use rustix::process::Signal;
use tokio::process::Command;

use super::child::cannot_run;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Parting {
    /// For nats-server, which then closes its files.
    Interrupt,
    /// For a service. With NATS gone it could only wait, and be in the way of the next start.
    Kill,
}

#[derive(clap::Args)]
pub(crate) struct Tether {
    parent: u32,
    parting: Parting,
    program: PathBuf,
    #[arg(last = true)]
    arguments: Vec<OsString>,
}

/// A command that runs `program` by way of [`Tether::become_program`].
pub(super) fn tethered(program: &Path, parting: Parting) -> io::Result<Command> {
    let parting = match parting {
        Parting::Interrupt => "interrupt",
        Parting::Kill => "kill",
    };
    let mut command = Command::new(env::current_exe()?);
    command.args(["tether", &std::process::id().to_string(), parting]).arg(program).arg("--");
    Ok(command)
}

impl Tether {
    /// The signal follows the thread that started this process, which is the parent's main one.
    pub(crate) fn become_program(self) -> anyhow::Result<()> {
        #[cfg(target_os = "linux")]
        rustix::process::set_parent_process_death_signal(Some(match self.parting {
            Parting::Interrupt => Signal::INT,
            Parting::Kill => Signal::KILL,
        }))?;
        ensure!(parent_id() == self.parent, "the platform has already stopped");
        let error = std::process::Command::new(&self.program).args(self.arguments).exec();
        Err(error).with_context(|| cannot_run(&self.program))
    }
}

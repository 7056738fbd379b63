//! Runs Tiltyard's programs apart from the developer's own settings, and stops them again.

use std::{
    env,
    ffi::OsStr,
    fs,
    path::Path,
    process::{Output, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};

use super::patiently;

pub(crate) fn program(name: &str) -> Command {
    program_by(&[], name)
}

/// `launcher` is a command that becomes the program which its arguments name.
fn program_by(launcher: &[String], name: &str) -> Command {
    let path = Path::new(env!("CARGO_BIN_EXE_tiltyard")).with_file_name(name);
    let mut words = launcher.iter().map(OsStr::new).chain([path.as_os_str()]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    for (variable, _) in env::vars_os() {
        if ["TILTYARD_", "AWS_", "HF_TOKEN", "OTEL_"]
            .iter()
            .any(|start| variable.to_string_lossy().starts_with(start))
        {
            command.env_remove(variable);
        }
    }
    command
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .env("HF_TOKEN_PATH", "/dev/null")
        .kill_on_drop(true);
    command
}

/// `tiltyard`, with some environment.
#[derive(Clone, Default)]
pub(crate) struct Cli {
    variables: Vec<(String, String)>,
    launcher: Vec<String>,
}

impl Cli {
    pub(crate) fn with(mut self, variables: &[(&str, &str)]) -> Self {
        self.variables
            .extend(variables.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
        self
    }

    pub(crate) fn launched_by(self, launcher: Vec<String>) -> Self {
        Self { launcher, ..self }
    }

    pub(crate) fn program(&self, name: &str) -> Command {
        let mut command = program_by(&self.launcher, name);
        command.envs(self.variables.clone());
        command
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program("tiltyard");
        command.args(arguments);
        command
    }

    pub(crate) async fn output(&self, arguments: &[&str]) -> Output {
        patiently(&arguments.join(" "), self.command(arguments).output()).await.unwrap()
    }

    /// Standard output, of a command that must succeed.
    pub(crate) async fn text(&self, arguments: &[&str]) -> String {
        let output = self.output(arguments).await;
        assert!(
            output.status.success(),
            "{arguments:?} failed:\n{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    pub(crate) async fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.text(&[arguments, &["--json"]].concat()).await).unwrap()
    }

    /// Standard error, of a command that must fail, and not by panicking.
    pub(crate) async fn error(&self, arguments: &[&str]) -> String {
        let output = self.output(arguments).await;
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && !error.contains("panicked"),
            "{arguments:?} gave:\n{error}"
        );
        error
    }
}

/// A process that runs beside the test. Dropping it kills it.
pub(crate) struct Running {
    pub(crate) child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Running {
    pub(crate) fn start(command: &mut Command) -> Self {
        let command =
            command.env("TILTYARD_TETHERED", "1").stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        Self { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    pub(crate) fn pid(&self) -> i32 {
        self.child.id().unwrap() as i32
    }

    /// `None` once it has closed its output.
    pub(crate) async fn line(&mut self) -> Option<String> {
        patiently("a line of output", self.lines.next_line()).await.unwrap()
    }

    /// However long that takes. Waiting for the process itself would stop it, by closing its input.
    pub(crate) async fn until_its_output_ends(&mut self) {
        while self.lines.next_line().await.unwrap().is_some() {}
    }

    /// The first address in a service's first line.
    pub(crate) async fn ready(&mut self) -> String {
        self.line()
            .await
            .expect("it stopped before it was ready")
            .strip_prefix("ready ")
            .unwrap()
            .split(' ')
            .next()
            .unwrap()
            .to_owned()
    }
}

pub(crate) fn send(signal: Signal, pid: i32) {
    kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
}

/// A zombie has ended, though nobody has asked how.
pub(crate) fn is_alive(pid: i32) -> bool {
    stat(pid).is_some_and(|fields| fields[0] != "Z")
}

pub(crate) fn is_stopped(pid: i32) -> bool {
    stat(pid).is_some_and(|fields| fields[0] == "T")
}

/// Each with the name of its program.
pub(crate) fn descendants(ancestor: i32) -> Vec<(i32, String)> {
    let pids = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let children =
        pids.filter(|&pid| stat(pid).is_some_and(|fields| fields[1] == ancestor.to_string()));
    let named = children.filter_map(|pid| {
        let program = fs::read_link(format!("/proc/{pid}/exe")).ok()?;
        Some((pid, program.file_name()?.to_str()?.to_owned()))
    });
    named.flat_map(|child| [descendants(child.0), vec![child]].concat()).collect()
}

/// The fields after the program's name: the state, then the parent.
fn stat(pid: i32) -> Option<Vec<String>> {
    let line = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    Some(line.rsplit_once(") ")?.1.split(' ').map(str::to_owned).collect())
}

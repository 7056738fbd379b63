//! A vLLM server that this predictor starts, and that never outlives it.

use std::{
    env,
    ffi::OsString,
    io,
    net::{Ipv4Addr, TcpListener},
    os::fd::AsFd,
    path::Path,
    process::Stdio,
};

use anyhow::Context;
use reqwest::Url;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, ChildStdin, Command};

/// vLLM is a tree of processes, some of which outlive their parents. So they get a group of their
/// own, which this kills when vLLM ends, or when its input does, as it will however we die.
const GUARD: &str = r#"
exec 3<&0 </dev/null
(read -r _ <&3; kill -s KILL 0) &
"$@" 3<&-
kill -s KILL 0
"#;
/// vLLM reads strangers' files too, and needs none of our secrets or settings.
const NOT_PASSED_ON: [&str; 3] = ["AWS_", "TILTYARD_", "MALLOC_ARENA_MAX"];

pub(crate) struct VllmProcess {
    pub(crate) url: Url,
    /// Keeps this machine's other users from calling it.
    pub(crate) key: String,
    guard: Child,
    _tether: Option<ChildStdin>,
}

impl VllmProcess {
    /// `command` is vLLM's program, then its options. It logs where this process does.
    pub(crate) fn start(command: &[OsString], model: &Path) -> anyhow::Result<Self> {
        let (program, options) = command.split_first().context("no program follows --")?;
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let key = uuid::Uuid::new_v4().simple().to_string();
        let mut guard = Command::new("/bin/sh");
        guard.args(["-c", GUARD, "vllm"]).arg(program).arg("serve").arg(model).args(options);
        guard.args([format!("--host={}", address.ip()), format!("--port={}", address.port())]);
        for (name, _) in env::vars_os() {
            if NOT_PASSED_ON.iter().any(|start| name.to_string_lossy().starts_with(start)) {
                guard.env_remove(name);
            }
        }
        guard.env("VLLM_API_KEY", &key).process_group(0);
        guard.stdin(Stdio::piped()).stdout(io::stderr().as_fd().try_clone_to_owned()?);
        let mut guard = guard.spawn().context("cannot start vLLM")?;
        Ok(Self {
            url: format!("http://{address}").parse()?,
            key,
            _tether: guard.stdin.take(),
            guard,
        })
    }

    pub(crate) async fn ended(&mut self) -> anyhow::Error {
        let group = self.guard.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        self.guard.wait().await.ok();
        // The guard may have been killed alone.
        group.map(|group| kill_process_group(group, Signal::KILL));
        anyhow::anyhow!("vLLM has ended")
    }
}

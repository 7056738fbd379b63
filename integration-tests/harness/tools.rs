//! Other people's programs, which `make interop` installs.

use std::env;

use tokio::process::Command;

use super::patiently;

fn tools() -> String {
    format!(
        "{}/bin",
        env::var("TILTYARD_TOOLS")
            .expect("run this with `make interop`, which sets TILTYARD_TOOLS")
    )
}

/// The path of other people's data, which is not in this repository.
pub(crate) fn given(variable: &str) -> String {
    env::var(variable).unwrap_or_else(|_| panic!("set {variable}; docs/testing.md says to what"))
}

pub(crate) fn tool_path(name: &str) -> String {
    format!("{}/{name}", tools())
}

pub(crate) fn tool(name: &str) -> Command {
    let mut command = Command::new(tool_path(name));
    command.env("PATH", format!("{}:{}", tools(), env::var("PATH").unwrap())).kill_on_drop(true);
    command
}

/// Standard output, of a command that must succeed.
pub(crate) async fn succeed(command: &mut Command) -> String {
    let output = patiently("a tool", command.output()).await.unwrap();
    assert!(
        output.status.success(),
        "{command:?} failed:\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

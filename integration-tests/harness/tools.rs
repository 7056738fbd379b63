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

pub(crate) fn tool(name: &str) -> Command {
    let mut command = Command::new(format!("{}/{name}", tools()));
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

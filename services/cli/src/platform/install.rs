//! Finds nats-server, or gets it without root.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, anyhow, ensure};
use tokio::process::Command;

use crate::output::note;

const PROGRAM: &str = "nats-server";

/// An installed nats-server; failing that, the distribution's, unpacked into `folder`.
pub async fn find_nats_server(folder: &Path) -> anyhow::Result<PathBuf> {
    if let Some(chosen) = env::var_os("TILTYARD_NATS_SERVER") {
        return Ok(std::path::absolute(chosen)?);
    }
    let unpacked = folder.join(PROGRAM);
    if let Some(found) = installed(PROGRAM).or_else(|| unpacked.is_file().then(|| unpacked.clone()))
    {
        return Ok(found);
    }
    note(&format!(
        "nats-server is not installed; unpacking the distribution's package into {}",
        folder.display()
    ));
    unpack(folder).await.map_err(|error| {
        anyhow!("nats-server is not installed, and could not be fetched ({error:#}). Install it with:\n  {}", install_command())
    })?;
    Ok(unpacked)
}

/// Debian puts servers in /usr/sbin, which is not on most users' PATH.
fn installed(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain([PathBuf::from("/usr/sbin")]);
    folders.map(|folder| folder.join(program)).find(|file| file.is_absolute() && file.is_file())
}

fn install_command() -> &'static str {
    let commands = [
        ("apt-get", "sudo apt-get install nats-server"),
        ("dnf", "sudo dnf install nats-server"),
        ("apk", "sudo apk add nats-server"),
        ("brew", "brew install nats-server"),
    ];
    let known = commands.into_iter().find(|(manager, _)| installed(manager).is_some());
    known.map_or("go install github.com/nats-io/nats-server/v2@latest", |(_, command)| command)
}

/// Uses the machine's own apt sources, and changes nothing outside `folder`.
async fn unpack(folder: &Path) -> anyhow::Result<()> {
    fs::create_dir_all(folder)?;
    let scratch = tempfile::tempdir_in(folder)?;
    let scratch = scratch.path();
    if run(scratch, "apt-get", &["download", PROGRAM]).await.is_err() {
        // The system's package lists are missing or stale, and refreshing them would need root.
        fs::create_dir_all(scratch.join("lists/partial"))?;
        let lists = format!("-oDir::State::lists={}/lists", scratch.display());
        let cache = format!("-oDir::Cache={}", scratch.display());
        // Some other source may be broken; the download shows whether ours is.
        run(scratch, "apt-get", &[&lists, &cache, "update"]).await.ok();
        run(scratch, "apt-get", &[&lists, &cache, "download", PROGRAM]).await?;
    }
    let mut names = fs::read_dir(scratch)?
        .flatten()
        .map(|entry| entry.file_name().to_string_lossy().into_owned());
    let package = names.find(|name| name.ends_with(".deb")).context("apt-get left no package")?;
    run(scratch, "dpkg", &["-x", &package, "tree"]).await?;
    let program = ["sbin", "bin"]
        .map(|bin| scratch.join("tree/usr").join(bin).join(PROGRAM))
        .into_iter()
        .find(|file| file.is_file());
    Ok(fs::rename(program.context("the package has no nats-server")?, folder.join(PROGRAM))?)
}

async fn run(folder: &Path, program: &str, arguments: &[&str]) -> anyhow::Result<()> {
    let mut command = Command::new(program);
    let output = command
        .args(arguments)
        .current_dir(folder)
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .output()
        .await;
    let output = output.with_context(|| format!("cannot run {program}"))?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr).lines().last().unwrap_or(program)
    );
    Ok(())
}

//! The platform's own NATS server.

use std::{
    env, fs,
    path::{PathBuf, absolute},
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use serde::Deserialize;
use serde_json::json;
use tiltyard_runtime::{DataDir, net::TlsSettings};
use tokio::{process::Command, time::sleep};

use super::{
    child::{Child, SILENT_WAIT},
    install::find_nats_server,
    state::State,
};
use crate::output::note;

pub(super) const SERVICES_USER: &str = "services";
pub(super) const OPERATOR_USER: &str = "operator";

const CONFIG: &str = include_str!("../../../../deploy/local/nats.conf");
const ACCOUNTS: &str = include_str!("../../../../deploy/nats/accounts.conf");
const PORT_VARIABLE: &str = "NATS_PORT";
const OLDEST: [u32; 3] = [2, 9, 10];
const FIRST_WITH_SYNC: [u32; 3] = [2, 10, 0];
const START_LIMIT: Duration = Duration::from_mins(2);
const START_POLL: Duration = Duration::from_millis(10);

pub(super) async fn spawn(
    data_dir: &DataDir,
    state: &State,
    tls: &TlsSettings,
) -> anyhow::Result<Child> {
    let program = find_nats_server(&data_dir.root().join("bin")).await?;
    let said = Command::new(&program).arg("--version").output().await;
    let said = said.with_context(|| format!("cannot run {}", program.display()))?.stdout;
    let version = version(&String::from_utf8_lossy(&said));
    ensure!(
        version[..] >= OLDEST[..],
        "{} is not nats-server 2.9.10 or later; point TILTYARD_NATS_SERVER at one",
        program.display()
    );

    let folder = data_dir.root().join("nats");
    fs::remove_dir_all(ports_folder(data_dir)).ok();
    let unwritable =
        || format!("cannot write in {}; set TILTYARD_DATA_DIR to another", folder.display());
    fs::create_dir_all(ports_folder(data_dir)).with_context(unwritable)?;
    let mut config = if version[..] < FIRST_WITH_SYNC[..] {
        CONFIG.replace("sync_interval: always", "")
    } else {
        CONFIG.to_owned()
    };
    if let Some((cert, key)) = tls.tls_cert.as_ref().zip(tls.tls_key.as_ref()) {
        let files =
            json!({"cert_file": absolute(cert)?, "key_file": absolute(key)?, "timeout": 10});
        config += &format!("tls: {files}\n");
    }
    fs::write(folder.join("nats.conf"), config).with_context(unwritable)?;
    fs::write(folder.join("accounts.conf"), ACCOUNTS)?;
    // Keys work once the log has been read, which may have changed while nothing followed it.
    fs::write(keys_file(data_dir), "")?;

    let mut command = Command::new(env::current_exe()?);
    command
        .args(["tether", &std::process::id().to_string()])
        .arg(program)
        .args(["--", "--config", "nats.conf"])
        .current_dir(folder);
    command.env("SERVICES_PASSWORD", &state.secrets.services_password);
    command.env("OPERATOR_PASSWORD", &state.secrets.operator_password);
    command.env(PORT_VARIABLE, "-1");
    // It shares the directory's lock, so that no second server opens the store before it has gone.
    command.stdout(state.lock.try_clone()?);
    Child::spawn("nats-server", command, data_dir)
}

/// Waits for the server to pick its port and say which. It then keeps that port when restarted.
pub(super) async fn url(data_dir: &DataDir, server: &mut Child) -> anyhow::Result<String> {
    #[derive(Deserialize)]
    struct Ports {
        nats: (String,),
    }
    let announced = || {
        let file = fs::read_dir(ports_folder(data_dir)).ok()?.next()?.ok()?;
        serde_json::from_slice::<Ports>(&fs::read(file.path()).ok()?).ok()
    };
    let wait = async {
        loop {
            match announced() {
                Some(Ports { nats: (url,) }) => break url,
                None => sleep(START_POLL).await,
            }
        }
    };
    let patience = async {
        sleep(SILENT_WAIT).await;
        note("Waiting for nats-server to read the log");
        sleep(START_LIMIT).await;
    };
    let url = tokio::select! {
        url = wait => Ok(url),
        death = server.death() => Err(death),
        () = patience => Err(anyhow!("nats-server did not start; see logs/nats-server.log in the data directory")),
    }?;
    server.command.env(PORT_VARIABLE, url.rsplit(':').next().unwrap_or_default());
    Ok(url)
}

pub(super) fn keys_file(data_dir: &DataDir) -> PathBuf {
    data_dir.root().join("nats/keys.conf")
}

pub(crate) fn has_log(data_dir: &DataDir) -> bool {
    data_dir.root().join("nats/store").is_dir()
}

fn ports_folder(data_dir: &DataDir) -> PathBuf {
    data_dir.root().join("nats/ports")
}

/// From such as `nats-server: v2.9.10`.
fn version(text: &str) -> Vec<u32> {
    let number = text.split_once(": v").map_or("", |(_, number)| number);
    number
        .split(|c: char| !c.is_ascii_digit())
        .take(3)
        .map_while(|part| part.parse().ok())
        .collect()
}

//! The platform's own NATS server.

use std::{
    fs,
    path::{PathBuf, absolute},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, anyhow};
use serde::Deserialize;
use serde_json::json;
use tiltyard_host::{DataDir, net::TlsSettings, process::blocking};
use tiltyard_log::damage::{StoreFiles, ensure_whole};
use tokio::time::{sleep, timeout};

use super::{
    child::Child,
    install::find_nats_server,
    state::State,
    tether::{Parting, tethered},
};
use crate::output::{announcing_delay, note};

pub(super) const SERVICES_USER: &str = "services";
pub(super) const OPERATOR_USER: &str = "operator";

const CONFIG: &str = include_str!("../../../../deploy/local/nats.conf");
const ACCOUNTS: &str = include_str!("../../../../deploy/nats/accounts.conf");
const PORT_VARIABLE: &str = "NATS_PORT";
/// What Linux calls ENOSPC and EDQUOT, as the server repeats it.
const FULL_DISK: [&str; 2] = ["no space left on device", "disk quota exceeded"];
const START_LIMIT: Duration = Duration::from_mins(2);
const START_POLL: Duration = Duration::from_millis(10);

pub(super) async fn spawn(
    data_dir: &DataDir,
    state: &State,
    tls: &TlsSettings,
    write_failed: Arc<AtomicBool>,
) -> anyhow::Result<Child> {
    let program = find_nats_server(&data_dir.root().join("bin")).await?;
    check_files(data_dir).await?;

    let folder = data_dir.root().join("nats");
    fs::remove_dir_all(ports_folder(data_dir)).ok();
    let unwritable =
        || format!("cannot write in {}; set TILTYARD_DATA_DIR to another", folder.display());
    fs::create_dir_all(ports_folder(data_dir)).with_context(unwritable)?;
    let mut config = CONFIG.to_owned();
    if let Some((cert, key)) = tls.tls_cert.as_ref().zip(tls.tls_key.as_ref()) {
        let files =
            json!({"cert_file": absolute(cert)?, "key_file": absolute(key)?, "timeout": 10});
        config += &format!("tls: {files}\n");
    }
    fs::write(folder.join("nats.conf"), config).with_context(unwritable)?;
    fs::write(folder.join("accounts.conf"), ACCOUNTS)?;
    // Keys work once the log has been read, which may have changed while nothing followed it.
    fs::write(keys_file(data_dir), "")?;

    let mut command = tethered(&program, Parting::Interrupt)?;
    command.args(["--config", "nats.conf"]).current_dir(folder);
    command.env("SERVICES_PASSWORD", &state.secrets.services_password);
    command.env("OPERATOR_PASSWORD", &state.secrets.operator_password);
    command.env(PORT_VARIABLE, "-1");
    // It shares the directory's lock, so that no second server opens the store before it has gone.
    command.stdout(state.lock.try_clone()?);
    // Its log is on the same disk, so only what is overheard shows that the disk was full.
    let listener = Arc::new(move |line: &str| {
        // A line about a client can quote whatever that client sent.
        if !line.contains(" - cid:") && FULL_DISK.iter().any(|words| line.contains(words)) {
            write_failed.store(true, Ordering::Relaxed);
        }
    });
    let mut server = Child::spawn("nats-server", command, data_dir, Some(listener))?;
    let data_dir = data_dir.clone();
    server.precondition = Some(Box::new(move || {
        let data_dir = data_dir.clone();
        Box::pin(async move { check_files(&data_dir).await })
    }));
    Ok(server)
}

/// The server would cut a damaged file off, and with it what can still be salvaged.
pub(crate) async fn check_files(data_dir: &DataDir) -> anyhow::Result<()> {
    let files = StoreFiles::of(data_dir);
    let damage = blocking(move || files.examine());
    let damage = announcing_delay("Checking the log", damage).await?.unwrap_or_default();
    for passing in damage.iter().filter(|damage| !damage.is_grave) {
        note(&format!("warning: {}", passing.with_remedy()));
    }
    ensure_whole(&damage)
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
    let wait =
        announcing_delay("Waiting for nats-server to read the log", timeout(START_LIMIT, wait));
    let url = tokio::select! {
        url = wait => url.map_err(|_| anyhow!("nats-server did not start; see logs/nats-server.log in the data directory")),
        death = server.death() => Err(death),
    }?;
    server.command.env(PORT_VARIABLE, url.rsplit(':').next().unwrap_or_default());
    Ok(url)
}

pub(super) fn keys_file(data_dir: &DataDir) -> PathBuf {
    data_dir.root().join("nats/keys.conf")
}

fn ports_folder(data_dir: &DataDir) -> PathBuf {
    data_dir.root().join("nats/ports")
}

//! The data directory's lock and secrets.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::ErrorKind,
    os::unix::fs::DirBuilderExt,
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};
use tiltyard_host::DataDir;

use crate::connection::{Connection, write_private};

const LOCK_FILE: &str = "up.lock";
/// The NATS server of a platform that was killed takes a moment to follow it.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);
const LOCK_POLL: Duration = Duration::from_millis(20);

pub(super) struct State {
    /// Held for as long as any process has this file open.
    pub(super) lock: File,
    pub(super) secrets: Secrets,
}

/// Kept from one start to the next, so that clients keep working.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Secrets {
    pub(super) admin_token: String,
    pub(super) services_password: String,
    pub(super) operator_password: String,
}

impl State {
    pub(super) async fn open(data_dir: &DataDir) -> anyhow::Result<Self> {
        let root = data_dir.root();
        let unusable = || {
            format!(
                "cannot use {} as the data directory; set TILTYARD_DATA_DIR to another",
                root.display()
            )
        };
        DirBuilder::new().recursive(true).mode(0o700).create(root).with_context(unusable)?;
        let lock = File::options()
            .create(true)
            .append(true)
            .open(root.join(LOCK_FILE))
            .with_context(unusable)?;
        let started = Instant::now();
        while let Err(error) = lock.try_lock() {
            match error {
                TryLockError::WouldBlock if started.elapsed() < LOCK_PATIENCE => {
                    tokio::time::sleep(LOCK_POLL).await
                }
                TryLockError::WouldBlock => {
                    bail!(
                        "a platform is already running in {}; use it, or set TILTYARD_DATA_DIR to another",
                        root.display()
                    )
                }
                TryLockError::Error(error) => return Err(error).with_context(unusable),
            }
        }
        // One that was killed leaves this behind.
        fs::remove_file(Connection::path(data_dir)).ok();
        Ok(Self { lock, secrets: Secrets::read_or_make(data_dir)? })
    }
}

/// Whether a platform is running there, or is starting or stopping.
pub(crate) fn is_locked(data_dir: &DataDir) -> bool {
    let lock = File::open(data_dir.root().join(LOCK_FILE));
    lock.is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

impl Secrets {
    pub(super) fn read_or_make(data_dir: &DataDir) -> anyhow::Result<Self> {
        let path = data_dir.root().join("secrets.json");
        match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                // With letters first, since NATS reads a value that starts with a digit as a number.
                let secret = || format!("ty{}", uuid::Uuid::new_v4().simple());
                let secrets = Self {
                    admin_token: secret(),
                    services_password: secret(),
                    operator_password: secret(),
                };
                write_private(&path, &secrets).map(|()| secrets)
            }
            bytes => {
                bytes.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)).with_context(|| {
                    format!("cannot read {}; delete it to have new secrets made", path.display())
                })
            }
        }
    }
}

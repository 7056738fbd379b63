//! `connection.json`: how clients on this machine find the platform. It exists while that is up.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::Context;
use serde::{Deserialize, Serialize};
use tiltyard_host::{DataDir, net::Trust};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Connection {
    pub(crate) http: String,
    pub(crate) grpc: String,
    pub(crate) nats: String,
    pub(crate) token: String,
    pub(crate) nats_user: String,
    pub(crate) nats_password: String,
    /// Where each service has its health routes and its metrics.
    pub(crate) monitors: BTreeMap<String, String>,
    /// Who signed the platform's certificate, if the system does not know them.
    pub(crate) ca: Option<PathBuf>,
}

impl Connection {
    pub(crate) fn trust(&self) -> Trust {
        Trust { tls_ca: self.ca.clone() }
    }

    pub(crate) fn path(data_dir: &DataDir) -> PathBuf {
        data_dir.root().join("connection.json")
    }

    pub(crate) fn read(data_dir: &DataDir) -> anyhow::Result<Self> {
        let path = Self::path(data_dir);
        match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => anyhow::bail!(
                "no platform is running in {}; start one with `tiltyard up`, or give --server and --token",
                data_dir.root().display()
            ),
            bytes => {
                bytes.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)).with_context(|| {
                    format!("cannot read {}, which `tiltyard up` writes", path.display())
                })
            }
        }
    }
}

/// Writes JSON that only this user can read, and that nobody sees half written.
pub(crate) fn write_private(path: &Path, content: &impl Serialize) -> anyhow::Result<()> {
    let write = || {
        // Temporary files are created with mode 0600.
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        writeln!(file, "{:#}", serde_json::json!(content))?;
        file.as_file().sync_all()?;
        io::Result::Ok(file.persist(path)?)
    };
    write().map(drop).with_context(|| format!("cannot write {}", path.display()))
}

//! What the tests share: programs, fixtures, and ways to wait.

mod authority;
mod disk;
mod endpoint;
mod formation;
mod hub;
pub(crate) mod judges;
mod minio;
mod platform;
mod predictor;
mod process;
mod relay;
mod submissions;
mod tools;

use std::{
    fs,
    net::{SocketAddr, TcpListener},
    path::{Path, PathBuf},
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use serde_json::Value;
use tempfile::TempDir;

pub(crate) use self::{
    authority::Authority,
    disk::SmallDisk,
    endpoint::{Conduct, MockEndpoint},
    formation::{FORMATIONS_MAX, has_formed},
    hub::{MockHub, Weights},
    minio::Minio,
    platform::{Platform, SERVICES, nats_server},
    predictor::{Predictor, http, http_builder},
    process::{Cli, Running, descendants, is_alive, is_stopped, program, send},
    relay::{Relay, Trouble},
    tools::{given, succeed, tool, tool_path},
};

/// Only a test that is going to fail waits this long.
const PATIENCE: Duration = Duration::from_mins(10);
const POLL: Duration = Duration::from_millis(20);

pub(crate) async fn patiently<T>(what: &str, work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work)
        .await
        .unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

pub(crate) async fn eventually<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let wait = async {
        loop {
            match look().await {
                Some(found) => return found,
                None => tokio::time::sleep(POLL).await,
            }
        }
    };
    patiently(what, wait).await
}

/// For a server that cannot pick its own port. It is below the range from which the kernel picks, so
/// no other connection takes it meanwhile, nor while the server is down.
pub(crate) fn free_address() -> SocketAddr {
    const PORTS: u32 = 12_000;
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    // Another run of the tests starts somewhere else.
    let next = || (std::process::id() % PORTS * 997 + TAKEN.fetch_add(1, Ordering::SeqCst)) % PORTS;
    let bind = |_| TcpListener::bind(("127.0.0.1", 20_000 + next() as u16)).ok();
    (0..PORTS).find_map(bind).unwrap().local_addr().unwrap()
}

pub(crate) fn borrowed<'a>(variables: &'a [(&'static str, String)]) -> Vec<(&'a str, &'a str)> {
    variables.iter().map(|(name, value)| (*name, value.as_str())).collect()
}

/// The files under `folder` that have the text anywhere in them.
pub(crate) fn files_with(folder: &str, text: &str) -> Vec<String> {
    let has_it = |file: &String| {
        String::from_utf8_lossy(&fs::read(format!("{folder}/{file}")).unwrap_or_default())
            .contains(text)
    };
    files_under(folder).into_iter().filter(has_it).collect()
}

pub(crate) fn repository(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

pub(crate) fn fixture(name: &str) -> String {
    repository(&format!("integration-tests/fixtures/{name}"))
}

pub(crate) struct Scratch(TempDir);

impl Scratch {
    pub(crate) fn new() -> Self {
        // With a space, as many home folders have.
        Self(tempfile::Builder::new().prefix("tiltyard test ").tempdir().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    /// A copy of a fixture that the test may damage.
    pub(crate) fn copy_of(&self, name: &str, copy: &str) -> String {
        fs::create_dir(self.path(copy)).unwrap();
        for file in files_under(fixture(name)) {
            fs::copy(Path::new(&fixture(name)).join(&file), self.path(&format!("{copy}/{file}")))
                .unwrap();
        }
        self.path(copy)
    }

    /// Returns the artifact's folder.
    pub(crate) async fn quantize(&self, model: &str, options: &[&str]) -> String {
        let parent = tempfile::tempdir_in(&self.0).unwrap().keep();
        let out = format!("{}/artifact", parent.display());
        Cli::default().json(&[&["quantize", model, "--out", &out], options].concat()).await;
        out
    }
}

/// Relative paths, sorted.
pub(crate) fn files_under(folder: impl AsRef<Path>) -> Vec<String> {
    fn walk(folder: &Path) -> Vec<PathBuf> {
        let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        paths.flat_map(|path| if path.is_dir() { walk(&path) } else { vec![path] }).collect()
    }
    let relative =
        |path: &PathBuf| path.strip_prefix(&folder).unwrap().to_str().unwrap().to_owned();
    let mut files: Vec<_> = walk(folder.as_ref()).iter().map(relative).collect();
    files.sort();
    files
}

pub(crate) fn read_json(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

pub(crate) fn set_in_config(model: &str, key: &str, value: Value) {
    edit(format!("{model}/config.json"), |bytes| {
        let mut config: Value = serde_json::from_slice(bytes).unwrap();
        config[key] = value;
        *bytes = config.to_string().into_bytes();
    });
}

pub(crate) fn edit(path: impl AsRef<Path>, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(&path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

#[track_caller]
pub(crate) fn assert_in_order(text: &str, parts: &[&str]) {
    parts.iter().fold(text, |rest, part| {
        rest.split_once(part)
            .unwrap_or_else(|| panic!("{part:?} is missing or out of order in:\n{text}"))
            .1
    });
}

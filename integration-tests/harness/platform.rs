//! `tiltyard up` in a scratch data directory.

use std::{
    ops::Deref,
    os::unix::fs::symlink,
    path::Path,
    process::Stdio,
    thread,
    time::{Duration, Instant},
};

use rustix::process::Signal;
use tokio::sync::OnceCell;

use super::{
    Cli, Running, Scratch, SmallDisk, descendants, eventually, files_under, is_alive, patiently,
    read_json, send,
};

pub(crate) const SERVICES: [&str; 7] = [
    "deployment-manager",
    "mkmlizer",
    "deployer",
    "stress-checker",
    "scorer",
    "deleter",
    "gateway",
];

/// Unpacked once for all tests, if the machine has none.
pub(crate) async fn nats_server() -> &'static str {
    static PATH: OnceCell<String> = OnceCell::const_new();
    let find = async || {
        let path =
            tiltyard_cli::find_nats_server(Path::new(env!("CARGO_TARGET_TMPDIR"))).await.unwrap();
        path.to_str().unwrap().to_owned()
    };
    PATH.get_or_init(find).await
}

pub(crate) struct Platform {
    cli: Cli,
    pub(crate) up: Running,
    pub(crate) scratch: Scratch,
}

impl Deref for Platform {
    type Target = Cli;

    fn deref(&self) -> &Cli {
        &self.cli
    }
}

impl Platform {
    /// `tiltyard` with a nats-server and a data directory, in which nothing runs yet.
    pub(crate) async fn cli(scratch: &Scratch) -> Cli {
        Cli::default()
            .with(&[
                ("TILTYARD_DATA_DIR", &scratch.path("data")),
                ("TILTYARD_NATS_SERVER", nats_server().await),
                ("TILTYARD_RETRY_DELAY", "50ms"),
            ])
            .with(&super::judges::small().await)
    }

    pub(crate) async fn start(variables: &[(&str, &str)]) -> Self {
        let scratch = Scratch::new();
        let cli = Self::cli(&scratch).await.with(variables);
        Self { up: up(&cli, &scratch).await, cli, scratch }
    }

    /// With its data directory on a disk of 500 MB.
    pub(crate) async fn on_a_small_disk(variables: &[(&str, &str)]) -> (Self, SmallDisk) {
        let scratch = Scratch::new();
        let disk = SmallDisk::mount(&scratch, 500_000_000).await;
        symlink(&disk.path, scratch.path("data")).unwrap();
        let cli = Self::cli(&scratch).await.with(variables).launched_by(disk.launcher());
        (Self { up: up(&cli, &scratch).await, cli, scratch }, disk)
    }

    /// Checks that it ends well, and that nothing outlives it.
    pub(crate) async fn stop(&mut self, signal: Signal) {
        let processes = descendants(self.up.pid());
        send(signal, self.up.pid());
        // Held, so that it is the signal that stops it.
        let _tether = self.up.child.stdin.take();
        assert!(patiently("up to stop", self.up.child.wait()).await.unwrap().success());
        assert_eq!(processes.into_iter().filter(|(pid, _)| is_alive(*pid)).collect::<Vec<_>>(), []);
    }

    /// As `kill -9` does. It does not wait for the children.
    pub(crate) async fn kill(&mut self) {
        self.up.child.kill().await.unwrap();
    }

    pub(crate) async fn start_again(&mut self, variables: &[(&str, &str)]) {
        self.up = up(&self.cli.clone().with(variables), &self.scratch).await;
    }

    /// Afterwards NATS has only what a backup holds.
    pub(crate) async fn rebuild_from_a_backup(&mut self) {
        let backup = self.scratch.path("backup");
        self.json(&["backup", &backup]).await;
        self.stop(Signal::TERM).await;
        self.restore(&backup).await;
        self.start_again(&[]).await;
    }

    /// In place of the log that it has, while it is stopped.
    pub(crate) async fn restore(&self, backup: &str) {
        std::fs::remove_dir_all(self.data("nats")).unwrap();
        self.json(&["restore", backup, "--enable-keys"]).await;
    }

    /// What `up` has printed since it last started.
    pub(crate) fn said(&self) -> String {
        std::fs::read_to_string(self.scratch.path("up.log")).unwrap()
    }

    pub(crate) fn data(&self, path: &str) -> String {
        self.scratch.path(&format!("data/{path}"))
    }

    pub(crate) fn connection(&self, field: &str) -> String {
        read_json(self.data("connection.json"))[field].as_str().unwrap().to_owned()
    }

    pub(crate) fn pids(&self, program: &str) -> Vec<i32> {
        descendants(self.up.pid())
            .into_iter()
            .filter(|(_, name)| name == program)
            .map(|(pid, _)| pid)
            .collect()
    }

    /// Every file that a submission can leave behind.
    pub(crate) fn leftovers(&self) -> Vec<String> {
        ["store", "services", "model-cache"]
            .iter()
            .flat_map(|folder| files_under(self.data(folder)))
            .collect()
    }

    /// The same commands, with a new key of this developer's. Also returns its id and the key.
    pub(crate) async fn developer(&self, name: &str) -> (Cli, String, String) {
        let created = self.json(&["keys", "create", name]).await;
        let [id, key] = ["id", "key"].map(|field| created[field].as_str().unwrap().to_owned());
        (self.cli.clone().with(&[("TILTYARD_TOKEN", &key)]), id, key)
    }

    /// With the rights of a service.
    pub(crate) async fn jetstream(&self) -> async_nats::jetstream::Context {
        async_nats::jetstream::new(
            self.nats_as("services", &self.services_password()).await.unwrap(),
        )
    }

    pub(crate) async fn secrets_stored(&self) -> u64 {
        self.jetstream().await.get_stream("SECRETS").await.unwrap().cached_info().state.messages
    }

    /// From the folder of its one predictor.
    pub(crate) fn predictor_file(&self, name: &str) -> String {
        let files = files_under(self.data("services"));
        let file = files.iter().find(|file| file.ends_with(&format!("/{name}"))).unwrap();
        std::fs::read_to_string(self.data(&format!("services/{file}"))).unwrap()
    }

    /// As a user outside the platform.
    pub(crate) async fn nats(&self) -> async_nats::Client {
        self.nats_as(&self.connection("nats_user"), &self.connection("nats_password"))
            .await
            .unwrap()
    }

    pub(crate) async fn nats_as(
        &self,
        user: &str,
        password: &str,
    ) -> Result<async_nats::Client, async_nats::ConnectError> {
        let options = async_nats::ConnectOptions::with_user_and_password(
            user.to_owned(),
            password.to_owned(),
        );
        options.connect(self.connection("nats")).await
    }

    pub(crate) fn services_password(&self) -> String {
        read_json(self.data("secrets.json"))["services_password"].as_str().unwrap().to_owned()
    }

    /// A further copy of one of its services. Also returns the address that it announced.
    pub(crate) async fn second(&self, service: &str, arguments: &[&str]) -> (Running, String) {
        let cli = self.cli.clone().with(&[
            ("TILTYARD_NATS_URL", &self.connection("nats")),
            ("TILTYARD_NATS_USER", "services"),
            ("TILTYARD_NATS_PASSWORD", &self.services_password()),
            ("TILTYARD_ADMIN_TOKEN", &self.connection("token")),
        ]);
        let mut copy = Running::start(cli.program(service).args(arguments).stderr(Stdio::null()));
        let address = copy.ready().await;
        (copy, address)
    }
}

async fn up(cli: &Cli, scratch: &Scratch) -> Running {
    let connection = scratch.path("data/connection.json");
    // One that was killed leaves its own behind.
    std::fs::remove_file(&connection).ok();
    let log = scratch.path("up.log");
    let mut up = Running::start(
        cli.command(&["up", "--port", "0"]).stderr(std::fs::File::create(&log).unwrap()),
    );
    let is_up = eventually("connection.json", async || match up.child.try_wait().unwrap() {
        Some(_) => Some(false),
        None => Path::new(&connection).exists().then_some(true),
    });
    assert!(is_up.await, "up failed:\n{}", std::fs::read_to_string(log).unwrap());
    up
}

/// Everything has stopped before the scratch folder goes, even when the test has failed.
impl Drop for Platform {
    fn drop(&mut self) {
        drop(self.up.child.stdin.take());
        let deadline = Instant::now() + Duration::from_mins(1);
        while matches!(self.up.child.try_wait(), Ok(None)) && Instant::now() < deadline {
            thread::sleep(super::POLL);
        }
    }
}

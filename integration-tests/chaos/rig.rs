//! NATS and two copies of every service, each behind a wiretap, and each restarted when it dies.

use std::{
    fs::{self, File},
    net::SocketAddr,
    process::Stdio,
    sync::{
        Arc,
        atomic::{AtomicI32, AtomicUsize, Ordering},
    },
    time::Duration,
};

use async_nats::{Client, ConnectOptions};
use tiltyard_store::Store;
use tiltyard_wire::admin::admin_service_client::AdminServiceClient;
use tokio::{net::TcpListener, process::Command, task::JoinSet};
use tonic::{
    Request, Response, Status,
    transport::{Channel, Endpoint},
};

use super::{
    cluster::{Network, SERVERS},
    wiretap::Wiretap,
};
use crate::harness::{
    Cli, FORMATIONS_MAX, Minio, MockHub, Platform, Relay, SERVICES, Scratch, Weights, borrowed,
    eventually, fixture, free_address, has_formed, nats_server, repository,
};

pub(super) const LEASE: Duration = Duration::from_secs(2);
pub(super) const ATTEMPTS: u32 = 10;
pub(super) const BUCKETS: [&str; 2] = ["guanaco-mkml-models", "guanaco-reward-models"];
const SECRET: &str = "only-for-this-test";
const CALL_LIMIT: Duration = Duration::from_secs(20);
const RESTART_DELAY: Duration = Duration::from_millis(200);

pub(super) struct Rig {
    /// Dropping these kills the processes.
    tasks: JoinSet<()>,
    processes: Vec<(&'static str, Arc<AtomicI32>)>,
    pub(super) wiretap: Arc<Wiretap>,
    managers: [SocketAddr; 2],
    turn: AtomicUsize,
    nats_addresses: Vec<SocketAddr>,
    /// Between the servers, if there are three.
    pub(super) network: Option<Network>,
    pub(super) hub: Relay,
    _hub: MockHub,
    /// With the relay through which the services reach it.
    pub(super) s3: Option<(Minio, Relay)>,
    pub(super) scratch: Scratch,
}

impl Rig {
    pub(super) async fn start(minio: Option<Minio>) -> Self {
        Self::on(None, minio).await
    }

    pub(super) async fn with_a_cluster() -> Self {
        for _ in 0..FORMATIONS_MAX {
            let network = Network::new();
            let monitors = network.monitors;
            let rig = Self::on(Some(network), None).await;
            if has_formed(&monitors).await {
                return rig;
            }
        }
        panic!("the three servers form no cluster");
    }

    async fn on(network: Option<Network>, minio: Option<Minio>) -> Self {
        let servers = if network.is_some() { SERVERS } else { 1 };
        let models = [
            ("chat", &*fixture("tiny-llama")),
            ("other", &fixture("tiny-mistral")),
            ("judge", &fixture("tiny-reward")),
        ];
        let hub = MockHub::start(&models, Weights::Served).await;
        let mut rig = Self {
            tasks: JoinSet::new(),
            processes: Vec::new(),
            wiretap: Arc::default(),
            managers: [free_address(), free_address()],
            turn: AtomicUsize::new(0),
            nats_addresses: (0..servers).map(|_| free_address()).collect(),
            network,
            hub: Relay::start(hub.url.trim_start_matches("http://").parse().unwrap()).await,
            _hub: hub,
            s3: None,
            scratch: Scratch::new(),
        };
        if let Some(minio) = minio {
            let relay = Relay::start(minio.address).await;
            rig.s3 = Some((minio, relay));
        }
        for server in 0..servers {
            rig.start_nats(server).await;
        }
        rig.nats("services").await;
        let cli = rig.cli().await;
        for (name, copy) in SERVICES.into_iter().flat_map(|name| [(name, 0), (name, 1)]) {
            rig.start_service(&cli, name, copy).await;
        }
        rig
    }

    async fn start_nats(&mut self, server: usize) {
        let address = self.nats_addresses[server];
        let [folder, run] = ["conf", "run"].map(|it| self.scratch.path(&format!("{server}/{it}")));
        for folder in [&folder, &run] {
            fs::create_dir_all(folder).unwrap();
            fs::write(format!("{folder}/keys.conf"), "").unwrap();
        }
        let copy = |from, to| fs::copy(repository(from), format!("{folder}/{to}")).unwrap();
        copy("deploy/nats/accounts.conf", "accounts.conf");
        match &mut self.network {
            Some(network) => network.configure(server, address, &folder, SECRET).await,
            None => _ = copy("deploy/local/nats.conf", "nats.conf"),
        }
        let mut command = Command::new(nats_server().await);
        command.args(["--config", "nats.conf"]).current_dir(folder);
        command.envs([("SERVICES_PASSWORD", SECRET), ("OPERATOR_PASSWORD", SECRET)]);
        command.env("NATS_PORT", address.port().to_string());
        self.keep_running("nats-server", command, Arc::default());
    }

    async fn cli(&self) -> Cli {
        let mut variables = vec![
            ("HF_ENDPOINT", self.hub.url.clone()),
            ("TILTYARD_LEASE", format!("{}s", LEASE.as_secs())),
            ("TILTYARD_ATTEMPTS", ATTEMPTS.to_string()),
            ("TILTYARD_NATS_REPLICAS", self.nats_addresses.len().to_string()),
        ];
        if let Some((minio, relay)) = &self.s3 {
            variables.extend(minio.settings().environment());
            variables.push(("TILTYARD_S3_ENDPOINT", relay.url.clone()));
        }
        Platform::cli(&self.scratch).await.with(&borrowed(&variables)).with(&[
            ("TILTYARD_NATS_USER", "services"),
            ("TILTYARD_NATS_PASSWORD", SECRET),
            ("TILTYARD_ADMIN_TOKEN", SECRET),
            ("TILTYARD_SWEEP_INTERVAL", "2s"),
            ("TILTYARD_HEALTH_INTERVAL", "500ms"),
            ("TILTYARD_CRASH_LIMIT", "1000"),
            ("TILTYARD_RETIRE_BY", "nobody"),
            // Room for two services, where up to four are wanted.
            ("TILTYARD_MEMORY_BUDGET", "1GB"),
            ("TILTYARD_THREADS", "1"),
            ("TILTYARD_CACHE_TOKENS", "100"),
            ("TILTYARD_TETHERED", "1"),
        ])
    }

    async fn start_service(&mut self, cli: &Cli, name: &'static str, copy: usize) {
        let (listener, pid) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::default());
        let mut command = cli.program(&format!("tiltyard-{name}"));
        command.env("TILTYARD_NATS_URL", listener.local_addr().unwrap().to_string());
        let manager = self.managers[copy].to_string();
        match name {
            "deployment-manager" => command.args(["--listen", &manager]),
            "gateway" => {
                command.args(["--listen", "127.0.0.1:0", "--server", &format!("http://{manager}")])
            }
            "mkmlizer" => command.arg("work"),
            _ => &mut command,
        };
        // A service's two copies are on different servers, if there are several.
        let server = self.nats_addresses[self.processes.len() % self.nats_addresses.len()];
        self.tasks.spawn(Arc::clone(&self.wiretap).serve(listener, server, Arc::clone(&pid)));
        self.keep_running(name, command, pid);
    }

    fn keep_running(&mut self, name: &'static str, mut command: Command, pid: Arc<AtomicI32>) {
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.scratch.path(&format!("{name}.log")));
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log.unwrap()).kill_on_drop(true);
        self.processes.push((name, Arc::clone(&pid)));
        self.tasks.spawn(async move {
            loop {
                let mut child = command.spawn().unwrap();
                let _tether = child.stdin.take();
                pid.store(child.id().unwrap() as i32, Ordering::SeqCst);
                child.wait().await.unwrap();
                pid.store(0, Ordering::SeqCst);
                tokio::time::sleep(RESTART_DELAY).await;
            }
        });
    }

    /// Of the copies that are running.
    pub(super) fn pids(&self, program: &str) -> Vec<i32> {
        let copies = self.processes.iter().filter(|(name, _)| *name == program);
        copies.map(|(_, pid)| pid.load(Ordering::SeqCst)).filter(|&pid| pid != 0).collect()
    }

    /// Found by their arguments, so that one whose deployer has gone is counted too.
    pub(super) fn predictors(&self) -> Vec<i32> {
        let pids = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let ours = self.scratch.path("data/services");
        pids.filter(|pid| {
            fs::read_to_string(format!("/proc/{pid}/cmdline"))
                .is_ok_and(|line| line.contains(&ours))
        })
        .collect()
    }

    pub(super) async fn nats(&self, user: &str) -> Client {
        self.nats_at(0, user).await
    }

    pub(super) async fn nats_at(&self, server: usize, user: &str) -> Client {
        let address = self.nats_addresses[server].to_string();
        let options = || ConnectOptions::with_user_and_password(user.to_owned(), SECRET.to_owned());
        eventually("NATS", async || options().connect(&address).await.ok()).await
    }

    pub(super) fn store(&self) -> Store {
        let directory = || Store::directory(self.scratch.path("data/store").into());
        self.s3.as_ref().map_or_else(directory, |(minio, _)| minio.store())
    }

    /// Asks each manager in turn, as a client would, until one gives an answer or a refusal.
    pub(super) async fn call<Q: Clone, A>(
        &self,
        message: Q,
        method: impl AsyncFn(
            &mut AdminServiceClient<Channel>,
            Request<Q>,
        ) -> Result<Response<A>, Status>,
    ) -> Result<A, Status> {
        use tonic::Code::{FailedPrecondition, InvalidArgument, NotFound};
        eventually("a manager to answer", async || {
            let manager = self.managers[self.turn.fetch_add(1, Ordering::SeqCst) % 2];
            let channel = Endpoint::from_shared(format!("http://{manager}"))
                .unwrap()
                .timeout(CALL_LIMIT)
                .connect()
                .await
                .ok()?;
            let mut request = Request::new(message.clone());
            request
                .metadata_mut()
                .insert("authorization", format!("Bearer {SECRET}").parse().unwrap());
            match method(&mut AdminServiceClient::new(channel), request).await {
                Err(status)
                    if !matches!(
                        status.code(),
                        FailedPrecondition | InvalidArgument | NotFound
                    ) =>
                {
                    None
                }
                result => Some(result.map(Response::into_inner)),
            }
        })
        .await
    }
}

/// A failed run keeps the services' logs.
impl Drop for Rig {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for name in SERVICES.into_iter().chain(["nats-server"]) {
                let kept = format!("{}/chaos-{name}.log", env!("CARGO_TARGET_TMPDIR"));
                if fs::copy(self.scratch.path(&format!("{name}.log")), &kept).is_ok() {
                    eprintln!("kept {kept}");
                }
            }
        }
    }
}

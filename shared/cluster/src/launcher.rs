//! Starting inference services, on either back end. Only the deployer does that.

use std::{path::PathBuf, sync::Arc, time::Duration};

use serde_json::Value;
use tiltyard_domain::{
    budget::Budget, failure::Failure, gpus::Gpus, id::ServiceName, memory::CacheLimits,
};
use tiltyard_host::{
    process,
    settings::{Backend, MemorySettings, positive_duration},
    vllm::VllmSettings,
};
use tiltyard_log::Service;
use tiltyard_store::{Store, StoreSettings};

use crate::{
    cluster::Cluster,
    kserve::{
        KServe, StartLimits,
        template::{PodSettings, Templater},
    },
    launch::Launch,
    local::{Loader, Spawner},
    settings::ClusterSettings,
};

/// A process that misses this many pings in a row is taken to hang.
const MISSES_MAX: u32 = 3;

#[derive(clap::Args)]
pub struct LaunchSettings {
    /// How long a service may take to load its model and answer
    #[arg(long, env = "TILTYARD_READY_LIMIT", default_value = "10m", value_parser = positive_duration)]
    ready_limit: Duration,
    /// On KServe, how long a container that has failed may take to recover
    #[arg(long, env = "TILTYARD_LOAD_GRACE", default_value = "2m", value_parser = positive_duration)]
    load_grace: Duration,
    /// The predictor's program [default: tiltyard-predictor, beside this one]
    #[arg(long, env = "TILTYARD_PREDICTOR", value_name = "FILE")]
    predictor: Option<PathBuf>,
    #[command(flatten)]
    memory: MemorySettings,
    #[command(flatten)]
    store: StoreSettings,
    #[command(flatten)]
    cluster: ClusterSettings,
    #[command(flatten)]
    pods: PodSettings,
    #[command(flatten)]
    vllm: VllmSettings,
}

pub struct Launcher {
    pub cluster: Cluster,
    pub cache_limits: CacheLimits,
    pub memory: Budget,
    pub store: Store,
    /// `None` on KServe.
    pub local_gpus: Option<Gpus>,
    starter: Starter,
    templater: Templater,
    limits: StartLimits,
}

enum Starter {
    Local(Arc<Loader>),
    KServe(KServe),
}

impl LaunchSettings {
    /// What can be found wrong before anything is connected to.
    pub fn check(&self, backend: Backend) -> anyhow::Result<()> {
        anyhow::ensure!(
            backend == Backend::Local || self.store.s3_endpoint.is_some(),
            "pods cannot read a directory store, so the kserve backend needs S3; set TILTYARD_S3_ENDPOINT"
        );
        self.templater().map(drop)
    }

    fn templater(&self) -> anyhow::Result<Templater> {
        Templater::new(
            self.pods.clone(),
            self.cluster.namespace.clone(),
            &self.store,
            self.vllm.gpus_of_a_node(),
        )
    }

    pub async fn open(self, service: &Service) -> anyhow::Result<Launcher> {
        let (settings, templater) = (&service.settings, self.templater()?);
        let store = self.store.open(service.data_dir.store())?;
        let (cluster, memory) =
            (self.cluster.open(service).await?, self.memory.budget(settings.backend));
        let mut local_gpus = None;
        let starter = match &cluster {
            Cluster::KServe(kserve) => Starter::KServe(kserve.clone()),
            Cluster::Local(processes) => {
                let tls = settings.tls.environment(&settings.trust)?.into_iter();
                let tls = tls.map(|(name, file)| (name, file.display().to_string()));
                let program =
                    self.predictor.map_or_else(|| process::sibling("tiltyard-predictor"), Ok)?;
                let environment = self.store.environment().into_iter().chain(tls).collect();
                local_gpus = Some(self.vllm.gpus(Backend::Local).await);
                let devices = self.vllm.gpu_indices().await;
                let spawner =
                    Spawner::new(processes.clone(), program, environment, store.clone(), self.vllm);
                Starter::Local(Loader::open(spawner, memory, devices, self.ready_limit).await?)
            }
        };
        let limits = StartLimits { ready: self.ready_limit, load_grace: self.load_grace };
        let cache_limits = self.memory.caches.limits();
        Ok(Launcher {
            cluster,
            cache_limits,
            memory,
            starter,
            store,
            local_gpus,
            templater,
            limits,
        })
    }
}

impl Launcher {
    /// `None` on KServe, where a service stays loaded, and so has to wait in line for memory.
    pub fn loader(&self) -> Option<&Arc<Loader>> {
        match &self.starter {
            Starter::Local(loader) => Some(loader),
            Starter::KServe(_) => None,
        }
    }

    /// Fails unless it could be started: its artifacts are in this store, and a pod or the GPUs can hold it.
    pub fn check(&self, launch: &Launch) -> Result<(), Failure> {
        launch.models().try_for_each(|model| self.store.locate(model).map(drop))?;
        match self.starter {
            Starter::Local(_) => launch.local_vllm().map(drop),
            Starter::KServe(_) => self.render(launch).map(drop),
        }
    }

    /// Its InferenceService.
    pub fn render(&self, launch: &Launch) -> Result<Value, Failure> {
        self.templater.render(launch)
    }

    /// Returns once the service answers. One that is sound is taken over. Whatever else there is
    /// of it goes first, on `permission`.
    pub async fn start(
        &self,
        launch: &Launch,
        permission: impl Future<Output = Result<(), Failure>>,
    ) -> Result<(), Failure> {
        match &self.starter {
            Starter::Local(loader) => loader.deploy(launch, permission).await,
            Starter::KServe(kserve) => {
                kserve.start(launch, &self.templater, self.limits, permission).await
            }
        }
    }

    /// Gives back the memory that a service has beyond this launch.
    pub async fn shrink(&self, launch: &Launch) -> Result<(), Failure> {
        match &self.starter {
            // It counts at its real size, and gives way when that is needed.
            Starter::Local(_) => Ok(()),
            Starter::KServe(kserve) => kserve.shrink(launch, &self.templater).await,
        }
    }

    /// How many checks in a row a service may miss.
    pub fn misses_max(&self, interval: Duration) -> u32 {
        match self.starter {
            Starter::Local(_) => MISSES_MAX,
            // Kubernetes replaces a pod by itself, which takes as long as it did the first time.
            Starter::KServe(_) => self.limits.ready.div_duration_f64(interval).ceil() as u32,
        }
    }

    /// Makes sure that a service which has stopped answering is not taken over.
    pub async fn give_up_on(&self, service: &ServiceName) -> Result<(), Failure> {
        match &self.cluster {
            Cluster::Local(processes) => Ok(processes.kill(service).await?),
            // Its next deployment is a later one than its label, so it is replaced.
            Cluster::KServe(_) => Ok(()),
        }
    }
}

//! Loads services on one machine, and unloads others to keep within the memory budget.

use std::{
    collections::HashMap,
    fs::{self, File, TryLockError},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use futures_util::future::{BoxFuture, FutureExt, Shared};
use tiltyard_domain::{
    budget::Budget,
    failure::{Failure, Fault},
    id::ServiceName,
};
use tiltyard_serving::CallError;
use tokio::time::{sleep, timeout};

use super::{
    error::ProcessError,
    eviction::{Loaded, Need},
    process::{Draining, POLL, Process, Size},
    spawner::{Spawner, Starting},
};
use crate::launch::Launch;

/// Those who asked for a service have this long to take their leases, before it can be unloaded.
const STAY_MIN: Duration = Duration::from_millis(250);

type Load = Shared<BoxFuture<'static, Result<(), Failure>>>;

pub struct Loader {
    spawner: Spawner,
    budget: Budget,
    /// The machine's GPUs.
    devices: Vec<u32>,
    limit: Duration,
    /// Held while room is made. It is given in order of arrival, so no service starves.
    turn: tokio::sync::Mutex<()>,
    /// The loads that requests have asked for.
    loads: Mutex<HashMap<ServiceName, Load>>,
}

impl Loader {
    /// Clears away what ended with an earlier deployer, which is unloaded and not lost.
    pub(crate) async fn open(
        spawner: Spawner,
        budget: Budget,
        devices: Vec<u32>,
        limit: Duration,
    ) -> Result<Arc<Self>, ProcessError> {
        for process in spawner.processes.all()? {
            if process.is_stopping() && !process.is_running()? {
                process.stop().await?;
            }
        }
        Ok(Arc::new(Self {
            spawner,
            budget,
            devices,
            limit,
            turn: Default::default(),
            loads: Mutex::default(),
        }))
    }

    /// For the deploy stage, which starts afresh after a crash.
    pub(crate) async fn deploy(
        &self,
        launch: &Launch,
        permission: impl Future<Output = Result<(), Failure>>,
    ) -> Result<(), Failure> {
        let crashed = self.spawner.processes.crash_of(&launch.service)?;
        permission.await?;
        if let Some(crashed) = crashed {
            crashed.stop().await?;
        }
        self.load(launch).await
    }

    /// For a request. It goes on if the result is dropped, and all who ask meanwhile share it.
    /// `afterwards` gets the failure to load, if any, and runs before they hear of it.
    pub fn load_on_demand<F: Future<Output = ()> + Send>(
        self: &Arc<Self>,
        launch: Launch,
        afterwards: impl FnOnce(Option<Failure>) -> F + Send + 'static,
    ) -> Load {
        let mut loads = self.loads.lock().unwrap_or_else(PoisonError::into_inner);
        loads.retain(|_, load| load.peek().is_none());
        let (loader, service) = (Arc::clone(self), launch.service.clone());
        let load = async move {
            // Starting it again would hide the crash from the watchdog.
            if loader.spawner.processes.crash_of(&launch.service)?.is_some() {
                return Err(CallError::Unreachable("its predictor has ended".to_owned()).into());
            }
            let result = loader.load(&launch).await;
            afterwards(result.clone().err()).await;
            result
        };
        let start = || {
            let load = load.boxed().shared();
            tokio::spawn(load.clone());
            load
        };
        loads.entry(service).or_insert_with(start).clone()
    }

    pub async fn stop_own(&self) {
        self.spawner.stop_own().await;
    }

    async fn load(&self, launch: &Launch) -> Result<(), Failure> {
        self.budget.could_hold(launch.memory_bytes())?;
        loop {
            match self.serving(launch)? {
                Some(process) if process.ready_since().is_some() => return Ok(()),
                Some(_) => sleep(POLL).await,
                None => {
                    let starting = timeout(self.limit, self.start_in_turn(launch)).await;
                    if let Some(starting) = starting.map_err(|_| self.no_room())?? {
                        return self.spawner.finish(starting, self.limit).await;
                    }
                }
            }
        }
    }

    fn serving(&self, launch: &Launch) -> Result<Option<Process>, ProcessError> {
        let latest = self.spawner.processes.of(&launch.service)?.pop();
        Ok(latest.filter(|process| process.serves(launch.caches.needed_tokens)))
    }

    /// `None` if somebody else has started it meanwhile.
    async fn start_in_turn(&self, launch: &Launch) -> Result<Option<Starting>, Failure> {
        let (_turn, _among_deployers) = (self.turn.lock().await, self.lock_folder().await?);
        if self.serving(launch)?.is_some() {
            return Ok(None);
        }
        // An earlier run has too small a pool, or has lost its deployer.
        unload_each(|| Ok(self.spawner.processes.of(&launch.service)?.pop())).await?;
        let vllm = launch.local_vllm()?;
        let need = Need {
            bytes: launch.memory_bytes(),
            budget: self.budget.bytes,
            share: vllm.and_then(|vllm| vllm.share),
            devices: &self.devices,
            device_bytes: vllm.map_or(0, |vllm| vllm.machine.usable_bytes()),
        };
        let next = || {
            self.running()
                .map(|(mut all, loaded)| Some(all.swap_remove(need.next_to_unload(&loaded)?)))
        };
        unload_each(next).await?;
        let size = Size {
            pool_tokens: launch.caches.needed_tokens,
            memory_bytes: need.bytes,
            gpus: need.place(&self.running()?.1).ok_or_else(|| self.no_room())?,
            gpu_bytes: need.share.map_or(0, |share| share.bytes),
        };
        self.spawner.spawn(launch, &size).map(Some)
    }

    async fn lock_folder(&self) -> Result<File, ProcessError> {
        let root = &self.spawner.processes.root;
        fs::create_dir_all(root)?;
        let folder = File::open(root)?;
        loop {
            match folder.try_lock() {
                Ok(()) => return Ok(folder),
                Err(TryLockError::WouldBlock) => sleep(POLL).await,
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
        }
    }

    fn running(&self) -> Result<(Vec<Process>, Vec<Loaded>), ProcessError> {
        let mut running = self.spawner.processes.all()?;
        running.retain(|process| process.is_running().unwrap_or(true));
        let loaded = Vec::from_iter(running.iter().map(|process| Loaded {
            size: process.size().unwrap_or_default(),
            is_idle: process.ready_since().is_some() && process.is_idle(),
            is_draining: process.is_draining(),
            last_used: process.last_used().max(process.ready_since()),
        }));
        Ok((running, loaded))
    }

    fn no_room(&self) -> Failure {
        let cause = format!(
            "the models that fill the memory budget were busy for {}s",
            self.limit.as_secs_f64()
        );
        let remedy = "Try again, or have the operator raise TILTYARD_MEMORY_BUDGET";
        Failure::new(Fault::Operator, "memory_budget_full", cause, remedy)
    }
}

/// Stops each process that `next` names, once it has finished its loading and its requests. `next`
/// is asked again while one is busy, so that another which falls idle first can go in its place.
async fn unload_each(
    next: impl Fn() -> Result<Option<Process>, ProcessError>,
) -> Result<(), ProcessError> {
    let mut draining: Option<Draining> = None;
    while let Some(process) = next()? {
        let is_new = process
            .ready_since()
            .is_none_or(|since| since.elapsed().is_ok_and(|age| age < STAY_MIN));
        if !is_new && draining.as_ref().is_none_or(|Draining(other)| *other != process) {
            draining = Some(process.clone().drain());
        }
        if !process.is_running()? || (!is_new && process.is_idle()) {
            tracing::info!(service = %process.service, "unloading");
            process.stop().await?;
        } else {
            sleep(POLL).await;
        }
    }
    Ok(())
}

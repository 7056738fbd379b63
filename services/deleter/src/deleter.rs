//! The stages themselves.

use std::io::ErrorKind;

use tiltyard_cluster::Cluster;
use tiltyard_domain::{
    artifact::{Location, MANIFEST_FILE},
    event::{Stage, Success},
    failure::Failure,
    id::ServiceName,
    sharing::{self, Extent},
};
use tiltyard_host::{DataDir, process::blocking};
use tiltyard_log::{
    Bus, SecretKind, Secrets,
    worker::{Job, Worker},
};
use tiltyard_store::{BaseCache, Buckets, OWNER_FILE, Store, StoreError};
use tiltyard_wire::internal::{StoreAnswer, StoreQuestion};

use crate::garbage::{Verdict, verdict};

pub(crate) struct Deleter {
    pub(crate) bus: Bus,
    pub(crate) cluster: Cluster,
    pub(crate) store: Store,
    pub(crate) buckets: Buckets,
    pub(crate) data_dir: DataDir,
    pub(crate) secrets: Secrets,
}

impl Worker for Deleter {
    const STAGES: &[Stage] = &[Stage::Release, Stage::Delete];

    fn slots(&self) -> usize {
        self.cluster.slots(4, 32)
    }

    /// The service goes first, so that it never reads an artifact that is half gone.
    async fn perform(&self, job: &Job) -> Result<Success, Failure> {
        let accepted = &job.submission.accepted;
        // First, since nothing that follows may keep it from being erased.
        if job.stage == Stage::Delete && accepted.spec.kind.endpoint().is_some() {
            self.secrets.erase(SecretKind::EndpointKey, &accepted.request_key()).await?;
            job.log("Erased any key of its endpoint");
        }
        if accepted.spec.has_models() {
            job.step(Stage::Release.log_name(), self.stop_service(job)).await?;
            // A model that was never stored whole cannot be redeployed, so its pieces go at once.
            if job.stage == Stage::Delete || job.submission.artifacts.is_none() {
                job.step(Stage::Delete.log_name(), self.delete_artifacts(job)).await?;
            }
        }
        if job.stage != Stage::Delete {
            return Ok(Success::ServiceStopped);
        }
        self.delete_log(job).await?;
        Ok(Success::Deleted)
    }
}

impl Deleter {
    /// Looks at what is really there: a cancelled deployment can leave what the log never heard of.
    async fn stop_service(&self, job: &Job) -> Result<(), Failure> {
        let (service, catalog) = (job.submission.service(), &self.bus.catalog);
        let kept = format!("Keeping inference service {service}, which other submissions use");
        if catalog.read(|roster| sharing::is_used(roster.live.values(), &service)).await? {
            job.log(kept);
            return Ok(());
        }
        let is_running = self.cluster.is_running(&service).await?;
        if is_running || job.submission.service_was_ready {
            job.log(format!("Checking if service {service} is running"));
            job.log(match is_running {
                true => format!("Tearing down inference service {service}"),
                false => format!("Service {service} is already stopped"),
            });
        } else {
            job.log("Skipping teardown as no inference service was successfully deployed");
        }
        if !self.cluster.stop_if_unused(&service, catalog, job.confirm()).await? {
            job.log(kept);
        } else if is_running {
            job.log(format!("Toredown service {service}"));
        }
        Ok(())
    }

    /// Another submission on that service may have failed, and its owner will want to read why.
    async fn delete_log(&self, job: &Job) -> Result<(), Failure> {
        let service = job.submission.service();
        let is_wanted = self.bus.catalog.read(|roster| {
            roster.live.values().any(|it| it.teardowns == 0 && it.service() == service)
        });
        if is_wanted.await? { Ok(()) } else { self.cluster.delete_log(&service) }
    }

    /// Returns whether there was one.
    pub(crate) async fn delete_cache(&self, service: &ServiceName) -> Result<bool, Failure> {
        let cache = self.data_dir.model_cache(service);
        match tokio::fs::remove_dir_all(&cache).await {
            Ok(()) => Ok(true),
            // The second means that a worker is still writing there; the sweep will see to it.
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::DirectoryNotEmpty) =>
            {
                Ok(false)
            }
            Err(error) => Err(Failure::of_disk(
                error.kind(),
                format!("cannot delete {}: {error}", cache.display()),
            )),
        }
    }

    async fn delete_bases(&self, job: &Job) -> Result<(), Failure> {
        if job.submission.commits.as_ref().is_none_or(|commits| commits.bases().next().is_none()) {
            return Ok(());
        }
        let bases = BaseCache(self.data_dir.bases());
        let kept = self.bus.catalog.read(|roster| bases.referred_to(roster.live.values())).await?;
        if blocking(move || bases.keep_only(&kept)).await > 0 {
            job.log("Deleted the copy of a base that no adapter refers to any more");
        }
        Ok(())
    }

    async fn delete_artifacts(&self, job: &Job) -> Result<(), Failure> {
        if self.delete_cache(&job.name()).await? {
            job.log("Cleaning model data from model cache");
        }
        self.delete_bases(job).await?;
        let (mut keys, mut own) = (Vec::new(), Vec::new());
        for location in self.locations(job).await? {
            let extent = match self.store.manifest(&location).await? {
                Some(_) => Extent::Whole,
                None => Extent::Pieces,
            };
            let verdict =
                self.bus.catalog.read(|roster| verdict(roster, &job.submission, &location, extent));
            let place = format!("{} in bucket {}", location.prefix(), location.bucket());
            match verdict.await? {
                Verdict::Delete if self.store.belongs_to(&location, &job.submission).await? => own.push(location),
                Verdict::Shared => job.log(format!("Keeping {place}, which other submissions use")),
                Verdict::MayBeShared => job.log(format!(
                    "Keeping {place} until every service is upgraded, since a newer Tiltyard may share it"
                )),
                Verdict::Delete | Verdict::Keep => {}
            }
        }
        for location in &own {
            let aborted = self.store.abort_uploads(location).await?;
            if aborted > 0 {
                job.log(format!(
                    "Aborted {aborted} unfinished uploads to bucket {}",
                    location.bucket()
                ));
            }
            let mut names = self.store.list(location).await?;
            // The manifest vouches for the rest, so it goes first.
            names.sort_by_key(|name| name != MANIFEST_FILE);
            keys.extend(names.into_iter().map(|name| (location, name)));
        }
        if keys.is_empty() && job.submission.artifacts.is_none() {
            job.log("Skipping deletion as no model was successfully uploaded");
        } else if !own.is_empty() {
            job.log(format!("Cleaning model data from the {} store", self.store.kind()));
        }
        for (location, name) in keys {
            job.log(format!(
                "Deleting key {} from bucket {}",
                location.key(&name),
                location.bucket()
            ));
            self.store.delete(location, &name).await?;
        }
        for location in &own {
            self.store.delete(location, OWNER_FILE).await?;
        }
        Ok(())
    }

    /// Where the log says that its artifacts are, and where an upload of its own would have begun.
    async fn locations(&self, job: &Job) -> Result<Vec<Location>, StoreError> {
        let mut locations = Vec::new();
        for model in job.submission.models().chain(&job.submission.referenced) {
            locations.push(self.store.locate(model)?.clone());
        }
        for own in self.buckets.locations(&job.name()) {
            if !locations.contains(&own)
                && (job.submission.artifacts.is_none() || self.store.is_in_use(&own).await?)
            {
                locations.push(own);
            }
        }
        Ok(locations)
    }

    /// Whether the store has anything under a name that intake is about to give out.
    pub(crate) async fn look_up(&self, question: StoreQuestion) -> Result<StoreAnswer, Failure> {
        let mut is_in_use = false;
        for location in
            ServiceName::parse(&question.service).iter().flat_map(|it| self.buckets.locations(it))
        {
            is_in_use |= self.store.is_in_use(&location).await?;
        }
        Ok(StoreAnswer { is_in_use })
    }
}

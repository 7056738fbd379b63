//! The stage itself: both of a submission's models, from their names into the store.

use std::{path::Path, sync::Arc};

use tiltyard_domain::{
    artifact::{MANIFEST_FILE, Role},
    budget::{Budget, predictor_bytes},
    event::{Artifacts, Commits, Stage, StoredModel, Success},
    failure::Failure,
    progress::Report,
    spec::Settings,
};
use tiltyard_log::{
    Secrets, Service,
    worker::{Job, Worker, unless_cancelled},
};
use tiltyard_store::{Buckets, Store};
use tokio::fs;

use crate::{
    cache::ArtifactCache,
    mkmlizer::Mkmlizer,
    resubmission::changed_weights,
    task::Task,
    workshop::{Built, Prospect, Survey, Workshop},
};

pub(crate) struct QuantizeWorker {
    pub(crate) mkmlizer: Mkmlizer,
    pub(crate) cache: ArtifactCache,
    pub(crate) store: Store,
    pub(crate) buckets: Buckets,
    pub(crate) budget: Option<Budget>,
    /// The deployer's, so that what it could never serve is not downloaded.
    pub(crate) memory: Budget,
    pub(crate) shares_hf_token: bool,
    pub(crate) secrets: Secrets,
    pub(crate) service: Service,
}

impl Worker for QuantizeWorker {
    const STAGES: &[Stage] = &[Stage::Quantize];

    /// One job already uses every core.
    fn slots(&self) -> usize {
        1
    }

    fn budget(&self) -> Option<Budget> {
        self.budget
    }

    async fn perform(&self, job: &Job) -> Result<Success, Failure> {
        let cache = self.service.data_dir.model_cache(&job.service());
        let work = async {
            job.log(format!("Starting job with name {}-mkmlizer", job.service()));
            self.process(job, &cache).await
        };
        let result = job.step_to_its_end(Stage::Quantize.log_name(), work).await;
        // A later attempt resumes from the folder, and may have begun to, if this one was replaced.
        let is_retried = result.as_ref().is_err_and(|failure| job.is_retried_after(failure));
        if !is_retried && job.confirm().await.is_ok() {
            fs::remove_dir_all(cache).await.ok();
        }
        result.map(|artifacts| Success::Quantized(Box::new(artifacts)))
    }
}

impl QuantizeWorker {
    /// Both models and the room for them are checked before either is downloaded, and both are
    /// built before either is uploaded, so a faulty one costs little and leaves nothing in the store.
    async fn process(&self, job: &Job, folder: &Path) -> Result<Artifacts, Failure> {
        let (accepted, task) = (&job.submission.accepted, &job_task(job));
        let token = self.secrets.get(&accepted.request_key()).await?;
        let may_borrow = self.shares_hf_token || accepted.is_from_an_admin();
        let mkmlizer =
            self.mkmlizer.for_submitter(token.as_deref(), may_borrow).waiting_out_rate_limits(task);
        let workshop = Workshop {
            mkmlizer,
            cache: &self.cache,
            spec: &accepted.spec,
            folder,
            task,
            is_dry_run: false,
        };

        let Survey { prospects, settings, .. } =
            workshop.survey(&job.submission.wanted_commits()).await?;
        if job.submission.commits.is_none() {
            for location in self.buckets.locations(&job.service()) {
                let is_free =
                    async { Ok(self.store.check_is_free_for(&location, &job.submission).await?) };
                unless_cancelled(&job.cancel, is_free).await?;
            }
            let commit = |at: usize| prospects.get(at).and_then(|one| one.commit.clone());
            job.fix_commits(Commits { model: commit(0), reward: commit(1) }).await?;
        }
        let estimate = self.artifact_bytes(&prospects, &settings)?;
        job.reserve(estimate).await?;
        unless_cancelled(&job.cancel, self.check_store(job, &prospects, estimate, task)).await?;

        let built = workshop.build_all(prospects).await?;
        // The store may be on the same disk, and need their room.
        job.confirm().await?;
        fs::remove_dir_all(workshop.downloads()).await.ok();
        job.reserve(built.iter().map(|one| one.manifest.bytes()).sum()).await?;
        if let Some(resubmission) = &accepted.resubmission {
            let earlier = self.service.bus.events.submission(&resubmission.of).await?;
            changed_weights(&earlier, &accepted.spec, &built).for_each(|line| task.warn(line));
        }
        let mut stored = Vec::new();
        for artifact in built {
            stored.push(self.upload(job, artifact, task).await?);
        }
        let is_stated = accepted.spec.with_settings(&settings) == accepted.spec;
        let settings = (!is_stated).then_some(settings);
        Ok(Artifacts { model: stored.remove(0), reward: stored.pop(), settings })
    }

    /// An estimate. Fails if no wait could make room for the models, in the store or in memory.
    pub(crate) fn artifact_bytes(
        &self,
        prospects: &[Prospect],
        settings: &Settings,
    ) -> Result<u64, Failure> {
        let bytes = prospects.iter().map(|prospect| prospect.bytes).sum();
        self.budget.map_or(Ok(()), |budget| budget.could_hold(bytes))?;
        self.memory.could_hold(predictor_bytes(
            bytes,
            prospects[0].parameters,
            &settings.generation,
        ))?;
        Ok(bytes)
    }

    async fn check_store(
        &self,
        job: &Job,
        prospects: &[Prospect],
        bytes: u64,
        task: &Task,
    ) -> Result<(), Failure> {
        for prospect in prospects {
            let location = self.buckets.location(&job.service(), prospect.role);
            if self.store.ensure_bucket(location.bucket()).await? {
                task.log(format!("Bucket {} created", location.bucket()));
            }
            self.store.check_room(&location, bytes).await?;
        }
        Ok(())
    }

    async fn upload(
        &self,
        job: &Job,
        artifact: Built,
        task: &Task,
    ) -> Result<StoredModel, Failure> {
        let Built { folder, manifest } = artifact;
        let location = self.buckets.location(&job.service(), manifest.role);
        let (shown, uri) = (cache_name(manifest.role), self.store.uri(&location));
        self.store.claim(&location, &job.submission, &manifest).await?;
        task.log(format!("uploading {shown} to {uri}"));
        for name in manifest
            .files
            .iter()
            .map(|file| file.name.as_str())
            .chain([MANIFEST_FILE])
            .collect::<Vec<_>>()
        {
            self.store.put(&location, name, &folder.join(name), &task.cancel).await?;
            task.log(format!("cp {shown}/{name} {uri}{name}"));
        }
        Ok(StoredModel {
            store: self.store.kind().to_owned(),
            location,
            bytes: manifest.bytes(),
            digest: Some(manifest.digest()),
            architecture: manifest.architecture,
            parameters: manifest.parameters,
            quantization_error: manifest.quantization_error,
        })
    }
}

/// As Chaiverse's logs have it.
fn cache_name(role: Role) -> &'static str {
    match role {
        Role::Generator => "model_cache",
        Role::Reward => "reward_cache",
    }
}

/// Sets the job's own lines off from those of the pipeline.
fn job_task(job: &Job) -> Task {
    let report = job.reporter();
    let indented = move |line| match line {
        Report::Line { level, text } => {
            report(Report::Line { level, text: format!("  [job] {text}") })
        }
        progress @ Report::Progress { .. } => report(progress),
    };
    Task { report: Arc::new(indented), cancel: job.cancel.clone() }
}

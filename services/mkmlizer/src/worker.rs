//! The stage itself: both of a submission's models, from their names into the store.

use std::{path::Path, sync::Arc};

use tiltyard_domain::{
    artifact::Role,
    budget::Budget,
    event::{Artifacts, Commits, Stage, StoredModel, Success},
    failure::Failure,
    memory::{CacheLimits, Caches, pool_tokens},
    progress::Report,
    sharing,
};
use tiltyard_log::{
    Secrets, Service,
    worker::{Job, Worker, unless_cancelled},
};
use tiltyard_store::{Buckets, Store, check_free_space};
use tokio::fs;

use crate::{
    builder::{ArtifactBuilder, BuildPlan},
    mkmlizer::Mkmlizer,
    offers::Offers,
    planned::PlannedArtifact,
    resubmission::changed_weights,
    task::Task,
    upload::Upload,
};

pub(crate) struct QuantizeWorker {
    pub(crate) mkmlizer: Mkmlizer,
    pub(crate) offers: Offers,
    pub(crate) store: Store,
    pub(crate) buckets: Buckets,
    pub(crate) budget: Option<Budget>,
    /// The deployer's, so that what it could never serve is not downloaded.
    pub(crate) memory: Budget,
    pub(crate) cache_limits: CacheLimits,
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
        let scratch = self.service.data_dir.model_cache(&job.name());
        let work = async {
            job.log(format!("Starting job with name {}-mkmlizer", job.name()));
            self.process(job, &scratch).await
        };
        let result = job.step_to_its_end(Stage::Quantize.log_name(), work).await;
        // A later attempt resumes from the folder, and may have begun to, if this one was replaced.
        let is_retried = result.as_ref().is_err_and(|failure| job.is_retried_after(failure));
        if !is_retried && job.confirm().await.is_ok() {
            fs::remove_dir_all(scratch).await.ok();
        }
        result.map(|artifacts| Success::Quantized(Box::new(artifacts)))
    }
}

impl QuantizeWorker {
    async fn process(&self, job: &Job, folder: &Path) -> Result<Artifacts, Failure> {
        let (accepted, task) = (&job.submission.accepted, &job_task(job));
        let token = self.secrets.get(&accepted.request_key()).await?;
        let may_borrow = self.shares_hf_token || accepted.is_from_an_admin();
        let mkmlizer =
            self.mkmlizer.for_submitter(token.as_deref(), may_borrow).waiting_out_rate_limits(task);
        let (spec, offers) = (&accepted.spec, &self.offers);
        let builder = ArtifactBuilder { mkmlizer, offers, spec, folder, task, is_dry_run: false };

        let (BuildPlan { artifacts: planned, settings, .. }, commits) =
            self.plan(job, &builder).await?;
        let mut stored = self.build_and_store(job, &builder, planned).await?;
        let is_stated = spec.with_settings(&settings) == *spec;
        let (model, settings) = (stored.remove(0), (!is_stated).then_some(settings));
        let artifacts = Artifacts { model, reward: stored.pop(), settings, service: None };
        if let Some(resubmission) = &accepted.resubmission {
            let earlier = self.service.bus.events.submission(&resubmission.of).await?;
            changed_weights(&earlier, spec, &commits, &artifacts).for_each(|line| task.warn(line));
        }
        let service =
            self.service.bus.catalog.read(|roster| {
                sharing::service_for(roster.live.values(), &artifacts, spec.platform)
            });
        Ok(Artifacts { service: service.await?, ..artifacts })
    }

    /// Fixes its commits in the log, and its references to what it shares.
    async fn plan(
        &self,
        job: &Job,
        builder: &ArtifactBuilder<'_>,
    ) -> Result<(BuildPlan, Commits), Failure> {
        let mut fixed = job.submission.commits.clone();
        // Each further round means that an artifact has gone off offer for good.
        loop {
            let plan =
                builder.plan(&fixed.clone().unwrap_or(job.submission.wanted_commits())).await?;
            let commit = |at: usize| plan.artifacts.get(at).and_then(|one| one.commit.clone());
            let commits = Commits { model: commit(0), reward: commit(1) };
            if fixed.replace(commits.clone()).is_none() {
                for location in self.buckets.locations(&job.name()) {
                    let is_free = async {
                        Ok(self.store.check_is_free_for(&location, &job.submission).await?)
                    };
                    unless_cancelled(&job.cancel, is_free).await?;
                }
                job.fix_commits(commits.clone()).await?;
            }
            self.check_budgets(&plan)?;
            let shared = Vec::from_iter(plan.artifacts.iter().filter_map(|one| one.shared.clone()));
            if shared.is_empty() || job.refer_to(shared).await? {
                return Ok((plan, commits));
            }
        }
    }

    /// Fails if no wait could make room for the models, in the store or in memory.
    pub(crate) fn check_budgets(
        &self,
        BuildPlan { artifacts, settings, .. }: &BuildPlan,
    ) -> Result<(), Failure> {
        let (model, reward) = (artifacts[0].size(), artifacts.get(1).map(PlannedArtifact::size));
        let bytes = model.artifact_bytes + reward.map_or(0, |reward| reward.artifact_bytes);
        self.budget.map_or(Ok(()), |budget| budget.could_hold(bytes))?;
        let needed_tokens = pool_tokens(settings, model.footprint, reward.is_some());
        self.memory.could_hold(
            Caches { needed_tokens, limits: self.cache_limits }.service_bytes(Some(model), reward),
        )
    }

    /// The room for both models is checked before either is downloaded, and both are built before
    /// either is uploaded, so a faulty one costs little and leaves nothing in the store.
    async fn build_and_store(
        &self,
        job: &Job,
        builder: &ArtifactBuilder<'_>,
        planned: Vec<PlannedArtifact>,
    ) -> Result<Vec<StoredModel>, Failure> {
        let task = builder.task;
        if planned.iter().any(|one| one.shared.is_none()) {
            let estimate = planned.iter().map(PlannedArtifact::new_bytes).sum();
            job.reserve(estimate).await?;
            unless_cancelled(&job.cancel, self.check_store(job, &planned, estimate, task)).await?;
            check_free_space(
                builder.folder,
                planned.iter().map(PlannedArtifact::scratch_bytes).sum(),
            )?;
        }
        let (mut stored, mut uploads) = (Vec::new(), Vec::new());
        for PlannedArtifact { role, key, files, shared, summary, .. } in planned {
            if let Some(model) = shared {
                task.log(format!("sharing the artifact at {}", self.store.uri(&model.location)));
                stored.push((role, model));
            } else {
                let (built, location) =
                    (builder.build(files, &key).await?, self.buckets.location(&job.name(), role));
                uploads.push((role, Upload { built, location, key, footprint: summary.footprint }));
            }
        }
        if !uploads.is_empty() {
            // The store may be on the same disk, and need their room.
            job.confirm().await?;
            fs::remove_dir_all(builder.downloads()).await.ok();
            job.reserve(uploads.iter().map(|(_, one)| one.built.manifest.bytes()).sum()).await?;
        }
        for (role, upload) in uploads {
            stored.push((role, upload.run(&self.store, &job.submission, task).await?));
        }
        stored.sort_by_key(|(role, _)| *role == Role::Reward);
        Ok(stored.into_iter().map(|(_, model)| model).collect())
    }

    async fn check_store(
        &self,
        job: &Job,
        planned: &[PlannedArtifact],
        bytes: u64,
        task: &Task,
    ) -> Result<(), Failure> {
        for planned in planned.iter().filter(|one| one.shared.is_none()) {
            let location = self.buckets.location(&job.name(), planned.role);
            if self.store.ensure_bucket(location.bucket()).await? {
                task.log(format!("Bucket {} created", location.bucket()));
            }
            self.store.check_room(&location, bytes).await?;
        }
        Ok(())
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

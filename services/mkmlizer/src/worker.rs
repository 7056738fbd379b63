//! The stage itself: both of a submission's models, from their names into the store.

use std::{path::Path, sync::Arc, time::Duration};

use tiltyard_domain::{
    artifact::Role,
    budget::Budget,
    event::{Artifacts, Commits, Stage, StoredModel, Success},
    failure::Failure,
    gpus::Gpus,
    memory::{CacheLimits, Caches, pool_tokens},
    progress::Report,
    sharing,
};
use tiltyard_host::{FolderRoots, settings::Backend, vllm::VllmSettings};
use tiltyard_log::{
    SecretKind, Secrets, Service,
    worker::{Job, Worker, unless_cancelled},
};
use tiltyard_store::{BaseCache, Buckets, Store, check_free_space};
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
    pub(crate) roots: FolderRoots,
    pub(crate) bases: BaseCache,
    pub(crate) vllm: VllmSettings,
    /// The stress checker's, for dry runs.
    pub(crate) latency_limit: Duration,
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
    pub(crate) fn mkmlizer_for(&self, token: Option<&str>, is_admin: bool) -> Mkmlizer {
        let roots = (!is_admin).then(|| self.roots.clone());
        self.mkmlizer.for_submitter(token, self.shares_hf_token || is_admin, roots)
    }

    pub(crate) async fn gpus_if(&self, requires_vllm: bool) -> Option<Gpus> {
        if requires_vllm { Some(self.vllm.gpus(self.service.settings.backend).await) } else { None }
    }

    async fn process(&self, job: &Job, folder: &Path) -> Result<Artifacts, Failure> {
        let (accepted, task) = (&job.submission.accepted, &job_task(job));
        let token = self.secrets.get(SecretKind::HubToken, &accepted.request_key()).await?;
        let mkmlizer =
            self.mkmlizer_for(token.as_ref().map(|it| it.expose()), accepted.is_from_an_admin());
        let builder = ArtifactBuilder {
            mkmlizer: mkmlizer.waiting_out_rate_limits(task),
            offers: &self.offers,
            spec: &accepted.spec,
            vllm: self.gpus_if(accepted.requires_vllm).await,
            is_dry_run: false,
            folder,
            task,
        };
        let (plan, commits) = self.plan(job, &builder).await?;
        let spec = builder.spec;
        let stored = self.build_and_store(job, &builder, plan.artifacts).await?;
        let of =
            |role| stored.iter().find(|(its_role, _)| *its_role == role).map(|it| it.1.clone());
        let artifacts = Artifacts {
            model: of(Role::Generator),
            reward: of(Role::Reward),
            settings: Some(plan.settings).filter(|it| spec.with_settings(it) != *spec),
            service: None,
        };
        if let Some(resubmission) = &accepted.resubmission {
            let earlier = self.service.bus.events.submission(&resubmission.of).await?;
            for line in changed_weights(&earlier, spec, &commits, &artifacts) {
                task.warn(line);
            }
        }
        let service = (self.service.bus.catalog)
            .read(|roster| sharing::service_for(roster.live.values(), &artifacts, accepted));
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
            let version = |role| plan.of(role).map(|it| it.version.clone()).unwrap_or_default();
            let commits =
                Commits { model: version(Role::Generator), reward: version(Role::Reward) };
            if fixed.replace(commits.clone()).is_none() {
                for location in self.buckets.locations(&job.name()) {
                    let is_free = async {
                        Ok(self.store.check_is_free_for(&location, &job.submission).await?)
                    };
                    unless_cancelled(&job.cancel, is_free).await?;
                }
                job.fix_commits(commits.clone()).await?;
            }
            self.check_budgets(&plan, builder.vllm)?;
            let shared = Vec::from_iter(plan.artifacts.iter().filter_map(|one| one.shared.clone()));
            if shared.is_empty() || job.refer_to(shared).await? {
                return Ok((plan, commits));
            }
        }
    }

    /// Fails if no wait could make room for the models, in the store or in memory.
    pub(crate) fn check_budgets(
        &self,
        plan: &BuildPlan,
        vllm: Option<Gpus>,
    ) -> Result<(), Failure> {
        let Some(first) = plan.artifacts.first() else { return Ok(()) };
        let bytes = plan.artifacts.iter().map(|one| one.size().artifact_bytes).sum();
        self.budget.map_or(Ok(()), |budget| budget.could_hold(bytes))?;
        let [model, reward] =
            [Role::Generator, Role::Reward].map(|role| plan.of(role).map(PlannedArtifact::size));
        let needed_tokens = pool_tokens(&plan.settings, first.summary.footprint, reward.is_some());
        let caches = Caches { needed_tokens, limits: self.cache_limits };
        let beside = vllm.filter(|_| self.service.settings.backend == Backend::Local);
        self.memory.could_hold(caches.total_bytes(
            model,
            reward,
            beside.map(|it| it.count.min(first.gpus)),
        ))
    }

    /// The room for both models is checked before either is downloaded, and both are built before
    /// either is uploaded, so a faulty one costs little and leaves nothing in the store.
    async fn build_and_store(
        &self,
        job: &Job,
        builder: &ArtifactBuilder<'_>,
        planned: Vec<PlannedArtifact>,
    ) -> Result<Vec<(Role, StoredModel)>, Failure> {
        let task = builder.task;
        if planned.iter().any(|one| one.shared.is_none()) {
            let estimate = planned.iter().map(PlannedArtifact::new_bytes).sum();
            job.reserve(estimate).await?;
            unless_cancelled(&job.cancel, self.check_store(job, &planned, estimate, task)).await?;
            check_free_space(
                builder.folder,
                planned.iter().map(|one| one.scratch_bytes(&self.bases)).sum(),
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
        Ok(stored)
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

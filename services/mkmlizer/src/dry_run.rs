//! Tells what a submission would be like, from its models' small files and headers alone.

use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use tempfile::TempDir;
use tiltyard_domain::{
    artifact::Role,
    event::Commits,
    failure::{Failure, Fault},
    progress::{Level, Report},
    spec::{Draft, Platform, Spec},
};
use tiltyard_engine::prompter::Preview;
use tiltyard_host::{process::blocking, settings::Backend};
use tiltyard_wire::{
    admin::{InspectedModel, Inspection},
    events,
    internal::DryRunQuestion,
};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::{
    builder::{ArtifactBuilder, BuildPlan},
    planned::{PlannedArtifact, Summary},
    speed::StressRequest,
    task::{Task, disk_failure},
    worker::QuantizeWorker,
};

/// Less than the manager waits for.
const TIME_LIMIT: Duration = Duration::from_secs(90);

impl QuantizeWorker {
    pub(crate) async fn dry_run(&self, request: DryRunQuestion) -> Result<Inspection, Failure> {
        let spec = read_spec(request.spec)?;
        let (sender, warnings) = mpsc::channel();
        let report = move |report| {
            if let Report::Line { level: Level::Warning, text } = report {
                sender.send(text).ok();
            }
        };
        let folder = self.temporary_folder()?;
        let cancel = CancellationToken::new();
        let _ends_its_threads = cancel.clone().drop_guard();

        let builder = ArtifactBuilder {
            mkmlizer: self.mkmlizer_for(Some(&request.hf_auth_token), request.by_admin),
            vllm: self.gpus_if(spec.platform == Platform::Vllm).await,
            offers: &self.offers,
            spec: &spec,
            folder: folder.path(),
            task: &Task { report: Arc::new(report), cancel },
            is_dry_run: true,
        };
        let plan =
            timeout(TIME_LIMIT, builder.plan(&Commits::default())).await.map_err(|_| {
                let cause = format!(
                    "the models' small files were not read within {}s",
                    TIME_LIMIT.as_secs()
                );
                Failure::new(
                    Fault::Passing,
                    "deadline_exceeded",
                    cause,
                    "Try again, or submit without a dry run",
                )
            })??;

        self.check_budgets(&plan, builder.vllm)?;
        let stress_request_seconds = self.foretell_speed(&spec, &plan, builder.task).await;
        let BuildPlan { artifacts, previews, settings } = plan;
        let artifact_bytes = artifacts.iter().map(|one| one.size().artifact_bytes).sum();
        let new_bytes: u64 = artifacts.iter().map(PlannedArtifact::new_bytes).sum();
        let mut budget_left_bytes = None;
        if let Some(budget) = self.budget {
            let taken = self.service.bus.catalog.read(|roster| budget.taken(roster.live.values()));
            budget_left_bytes = Some(budget.bytes.saturating_sub(taken.await?));
        }
        let mut models = artifacts.into_iter().zip(previews).map(describe);
        Ok(Inspection {
            stress_request_seconds,
            model: spec.kind.checkpoint().and_then(|_| models.next()),
            reward: models.next(),
            artifact_bytes,
            budget_left_bytes,
            fits_now: budget_left_bytes.is_none_or(|left| new_bytes <= left),
            warnings: warnings.try_iter().collect(),
            settings: Some((&settings).into()),
        })
    }

    /// For small files that are needed only to answer a question.
    pub(crate) fn temporary_folder(&self) -> Result<TempDir, Failure> {
        let parent = self.service.data_dir.dry_runs();
        let folder = std::fs::create_dir_all(&parent).and_then(|()| tempfile::tempdir_in(&parent));
        folder.map_err(disk_failure(&parent))
    }

    /// `None` unless our engine would run its generator on this machine.
    async fn foretell_speed(&self, spec: &Spec, plan: &BuildPlan, task: &Task) -> Option<f64> {
        let is_here =
            self.service.settings.backend == Backend::Local && spec.platform == Platform::Mkml;
        let arithmetic = |role| plan.of(role).map(|it| it.summary.arithmetic);
        let request = StressRequest {
            model: arithmetic(Role::Generator).filter(|_| is_here)?,
            reward: arithmetic(Role::Reward).unwrap_or_default(),
            scheme: spec.scheme,
            params: plan.settings.generation.clone(),
        };
        let (seconds, request) = blocking(move || (request.measure(), request)).await;
        request.warning(seconds, self.latency_limit).into_iter().for_each(|it| task.warn(it));
        self.vllm.advice().await.into_iter().for_each(|advice| task.warn(advice));
        Some(seconds)
    }
}

/// One that the manager has checked.
pub(crate) fn read_spec(spec: Option<events::Spec>) -> Result<Spec, Failure> {
    Draft::from(spec.unwrap_or_default()).restore().map_err(|problems| {
        Failure::new(Fault::Operator, "unreadable_spec", problems, "Upgrade the mkmlizer")
    })
}

fn describe((planned, preview): (PlannedArtifact, Preview)) -> InspectedModel {
    let Summary { architecture, parameters, bytes, .. } = planned.summary;
    InspectedModel {
        cached: planned.shared.is_some(),
        architecture,
        commit: planned.version.commit,
        base: planned.version.base.map(Into::into),
        parameters,
        artifact_bytes: bytes,
        prompt: preview.prompt,
        prompt_tokens: preview.tokens as u64,
        window_tokens: preview.window as u64,
        dropped: Some(preview.dropped.into()),
    }
}

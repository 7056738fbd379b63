//! The stage itself: both of a submission's models, from their names into the store.

use std::{path::Path, sync::Arc};

use tiltyard_domain::{
    artifact::{MANIFEST_FILE, Manifest, Role},
    event::{Artifacts, Commits, Stage, StoredModel, Success},
    failure::Failure,
    progress::Report,
};
use tiltyard_runtime::{
    settings::DataDir,
    worker::{Job, Worker},
};
use tiltyard_store::{Buckets, Store, verify};
use tokio::fs;

use crate::{
    mkmlizer::{Inspected, Mkmlizer},
    task::{Task, blocking},
};

pub(crate) struct QuantizeWorker {
    pub(crate) mkmlizer: Mkmlizer,
    pub(crate) store: Store,
    pub(crate) buckets: Buckets,
    pub(crate) data_dir: DataDir,
}

impl Worker for QuantizeWorker {
    const STAGES: &[Stage] = &[Stage::Quantize];

    /// One job already uses every core.
    fn slots(&self) -> usize {
        1
    }

    async fn perform(&self, job: &Job) -> Result<Success, Failure> {
        let cache = self.data_dir.model_cache(&job.service());
        let work = async {
            job.log(format!("Starting job with name {}-mkmlizer", job.service()));
            self.process(job, &cache).await
        };
        let result = job.step_to_its_end(Stage::Quantize.log_name(), work).await;
        // A later attempt resumes from the cache. After a cancellation it may be in other hands.
        let is_needed = result
            .as_ref()
            .is_err_and(|failure| job.is_retried_after(failure) || job.cancel.is_cancelled());
        if !is_needed {
            fs::remove_dir_all(cache).await.ok();
        }
        result.map(|artifacts| Success::Quantized(Box::new(artifacts)))
    }
}

impl QuantizeWorker {
    /// Both models are checked before either is downloaded, and built before either is uploaded, so
    /// a faulty one costs little and leaves nothing in the store.
    async fn process(&self, job: &Job, cache: &Path) -> Result<Artifacts, Failure> {
        let task = &job_task(job);
        let (model, reward) = self.inspect(job, &cache.join("downloads"), task).await?;
        let model = self.build(job, model, &cache.join(cache_name(Role::Generator)), task).await?;
        let reward = match reward {
            Some(reward) => {
                Some(self.build(job, reward, &cache.join(cache_name(Role::Reward)), task).await?)
            }
            None => None,
        };
        let model = self.upload(job, model, cache, task).await?;
        let reward = match reward {
            Some(reward) => Some(self.upload(job, reward, cache, task).await?),
            None => None,
        };
        Ok(Artifacts { model, reward })
    }

    async fn inspect(
        &self,
        job: &Job,
        downloads: &Path,
        task: &Task,
    ) -> Result<(Inspected, Option<Inspected>), Failure> {
        let spec = &job.submission.accepted.spec;
        let pinned = job.submission.commits.clone().unwrap_or_default();
        let revision = pinned.model.as_deref().or(spec.revision.as_deref());
        let model = self
            .mkmlizer
            .inspect(&spec.model, revision, Some(Role::Generator), downloads, task)
            .await?;
        let reward = match &spec.reward {
            Some(reward) => Some(
                self.mkmlizer
                    .inspect(reward, pinned.reward.as_deref(), Some(Role::Reward), downloads, task)
                    .await?,
            ),
            None => None,
        };
        if job.submission.commits.is_none() {
            job.pin(Commits {
                model: model.commit(),
                reward: reward.as_ref().and_then(Inspected::commit),
            })
            .await?;
        }

        let room = model.context.saturating_sub(spec.generation.max_output_tokens as usize);
        if room < spec.generation.max_input_tokens as usize {
            let context = model.context;
            task.warn(format!("the model reads at most {context} tokens, so prompts are cut to {room}, not to max_input_tokens"));
        }
        Ok((model, reward))
    }

    async fn build(
        &self,
        job: &Job,
        model: Inspected,
        output: &Path,
        task: &Task,
    ) -> Result<Manifest, Failure> {
        let earlier = output.to_owned();
        if let Ok(manifest) = blocking(move || verify(&earlier)).await {
            task.log(format!(
                "using the {} that an earlier attempt built",
                cache_name(manifest.role)
            ));
            return Ok(manifest);
        }
        fs::remove_dir_all(output).await.ok();
        self.mkmlizer
            .build(model, job.submission.accepted.spec.scheme, output.to_owned(), task)
            .await
    }

    async fn upload(
        &self,
        job: &Job,
        manifest: Manifest,
        cache: &Path,
        task: &Task,
    ) -> Result<StoredModel, Failure> {
        let location = self.buckets.location(&job.service(), manifest.role);
        let (folder, uri) = (cache_name(manifest.role), self.store.uri(&location));
        if self.store.ensure_bucket(location.bucket()).await? {
            task.log(format!("Bucket {} created", location.bucket()));
        }
        task.log(format!("uploading {folder} to {uri}"));
        for name in manifest
            .files
            .iter()
            .map(|file| file.name.as_str())
            .chain([MANIFEST_FILE])
            .collect::<Vec<_>>()
        {
            self.store.put(&location, name, &cache.join(folder).join(name), &task.cancel).await?;
            task.log(format!("cp {folder}/{name} {uri}{name}"));
        }
        Ok(StoredModel {
            store: self.store.kind().to_owned(),
            location,
            bytes: manifest.bytes(),
            architecture: manifest.architecture,
            parameters: manifest.parameters,
            quantization_error: manifest.quantization_error,
        })
    }
}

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

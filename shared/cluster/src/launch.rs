//! What to run. The local and the KServe back end each render it.

use tiltyard_domain::{
    event::{Sequence, StoredModel},
    failure::{Failure, Fault},
    gpus::{GpuShare, Gpus},
    id::ServiceName,
    memory::{CacheLimits, Caches, ModelSize},
    sharing::{self, Live},
    spec::Platform,
    submission::Submission,
};
use tiltyard_host::settings::CacheSettings;

pub(crate) const NEEDED_TOKENS_FLAG: &str = "--needed-tokens=";

/// One inference service. It has no settings, since those come with each request.
#[derive(Debug, Clone)]
pub struct Launch {
    pub service: ServiceName,
    /// An endpoint's service has only its reward model.
    pub model: Option<StoredModel>,
    pub reward: Option<StoredModel>,
    pub(crate) model_size: Option<ModelSize>,
    pub(crate) reward_size: Option<ModelSize>,
    pub platform: Platform,
    /// The GPUs of this machine, if vLLM is to run on it.
    pub(crate) local_gpus: Option<Gpus>,
    pub caches: Caches,
    /// Where in the log the first of its present users asked for it. An earlier run is stale.
    pub deployment: Sequence,
    /// Whether the log says that it answers for another submission.
    pub is_in_use: bool,
}

/// How vLLM runs beside the predictor.
#[derive(Debug, Clone, Copy)]
pub(crate) struct LocalVllm {
    pub(crate) machine: Gpus,
    /// `None` on a machine without GPUs.
    pub(crate) share: Option<GpuShare>,
    /// What it wants for its KV cache.
    pub(crate) cache_bytes: u64,
    /// The most tokens of one candidate with its prompt.
    pub(crate) context: u32,
}

impl Launch {
    /// The service of `submission`, with room for the requests of all who share it. Its models
    /// must have their footprints. `local_gpus` is `None` on KServe.
    pub fn of<'a>(
        submission: &Submission,
        live: impl Live<'a>,
        limits: CacheLimits,
        local_gpus: Option<Gpus>,
    ) -> Result<Self, Failure> {
        let (id, service) = (&submission.accepted.id, submission.service());
        let missing = || {
            let cause = format!("the log shows no stored model of {id}");
            let remedy = "Wait until it is quantized, or resubmit it";
            Failure::new(Fault::Operator, "artifact_missing", cause, remedy)
        };
        let artifacts = submission.artifacts.clone().ok_or_else(missing)?;
        let size = |model: &StoredModel| model.size().ok_or_else(missing);
        let others =
            Vec::from_iter(sharing::users(live, &service).filter(|it| it.accepted.id != *id));
        // One that still waits in line for memory must not get it through another's launch.
        let admitted = others
            .iter()
            .filter(|it| it.is_serving() || (it.memory.is_some() && it.wait().is_none()));
        let needed_tokens =
            admitted.map(|it| it.pool_tokens()).fold(submission.pool_tokens(), u32::max);
        Ok(Self {
            model_size: artifacts.model.as_ref().map(size).transpose()?,
            local_gpus: local_gpus.filter(|_| submission.accepted.requires_vllm),
            reward_size: artifacts.reward.as_ref().map(size).transpose()?,
            model: artifacts.model,
            reward: artifacts.reward,
            platform: submission.accepted.spec.platform,
            caches: Caches { needed_tokens, limits },
            deployment: others.iter().map(|it| it.deployment).fold(submission.deployment, u64::min),
            is_in_use: others.iter().any(|it| it.is_serving()),
            service,
        })
    }

    pub(crate) fn models(&self) -> impl Iterator<Item = &StoredModel> {
        self.model.iter().chain(&self.reward)
    }

    /// `None` unless vLLM is to run on this machine. Fails if its GPUs are too small.
    pub(crate) fn local_vllm(&self) -> Result<Option<LocalVllm>, Failure> {
        let Some((machine, model)) = self.local_gpus.zip(self.model_size) else { return Ok(None) };
        let cache_bytes = self.caches.vllm_cache_bytes(model.footprint);
        let gpus = (machine.count > 0).then(|| machine.needed(model.artifact_bytes)).transpose()?;
        let share = gpus.map(|gpus| machine.share(gpus, model.artifact_bytes, cache_bytes));
        let context = model.footprint.context.min(self.caches.generator_tokens());
        Ok(Some(LocalVllm { machine, share, cache_bytes, context }))
    }

    /// The most that it takes, not counting any GPU's memory.
    pub fn memory_bytes(&self) -> u64 {
        let vllm = self.local_vllm().ok().flatten();
        let gpus = vllm.map(|vllm| vllm.share.map_or(0, |share| share.gpus));
        self.caches.total_bytes(self.model_size, self.reward_size, gpus)
    }

    /// The predictor's flags, given where it finds each model.
    pub(crate) fn flags(&self, model: Option<&str>, reward: Option<&str>) -> Vec<String> {
        let mut flags = vec![
            format!("--name={}", self.service),
            format!("{NEEDED_TOKENS_FLAG}{}", self.caches.needed_tokens),
        ];
        flags.extend(model.map(|model| format!("--model={model}")));
        flags.extend(reward.map(|reward| format!("--reward={reward}")));
        flags.extend(self.models().map(|model| format!("--fingerprint={}", model.fingerprint())));
        flags
    }

    pub(crate) fn environment(&self) -> [(&'static str, String); 3] {
        [
            (CacheSettings::TOKENS, self.caches.generator_tokens().to_string()),
            (CacheSettings::PREFIX_MB, (self.caches.limits.prefix_bytes >> 20).to_string()),
            // Otherwise glibc keeps what one thread has freed from all the others.
            ("MALLOC_ARENA_MAX", "1".to_owned()),
        ]
    }
}

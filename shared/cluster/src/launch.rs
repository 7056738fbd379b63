//! What to run. The local and the KServe back end each render it.

use tiltyard_domain::{
    event::{Sequence, StoredModel},
    failure::{Failure, Fault},
    id::ServiceName,
    memory::{CacheLimits, Caches},
    sharing::{self, Live},
    spec::Platform,
    submission::Submission,
};
use tiltyard_host::settings::CacheSettings;

/// One inference service. It has no settings, since those come with each request.
#[derive(Debug, Clone)]
pub struct Launch {
    pub service: ServiceName,
    pub model: StoredModel,
    pub reward: Option<StoredModel>,
    pub platform: Platform,
    pub caches: Caches,
    /// Where in the log the first of its present users asked for it. An earlier run is stale.
    pub deployment: Sequence,
    /// Whether the log says that it answers for another submission.
    pub is_in_use: bool,
}

impl Launch {
    /// The service of `submission`, with room for the requests of all who share it.
    pub fn of<'a>(
        submission: &Submission,
        live: impl Live<'a>,
        limits: CacheLimits,
    ) -> Result<Self, Failure> {
        let (id, service) = (&submission.accepted.id, submission.service());
        let artifacts = submission.artifacts.clone().ok_or_else(|| {
            let cause = format!("the log shows no stored model of {id}");
            let remedy = "Wait until it is quantized, or resubmit it";
            Failure::new(Fault::Operator, "artifact_missing", cause, remedy)
        })?;
        let others =
            Vec::from_iter(sharing::users(live, &service).filter(|it| it.accepted.id != *id));
        let sized_for =
            others.iter().map(|it| it.pool_tokens()).fold(submission.pool_tokens(), u32::max);
        Ok(Self {
            model: artifacts.model,
            reward: artifacts.reward,
            platform: submission.accepted.spec.platform,
            caches: Caches { sized_for, limits },
            deployment: others.iter().map(|it| it.deployment).fold(submission.deployment, u64::min),
            is_in_use: others.iter().any(|it| it.is_serving()),
            service,
        })
    }

    pub(crate) fn models(&self) -> impl Iterator<Item = &StoredModel> {
        [&self.model].into_iter().chain(&self.reward)
    }

    /// The most that it takes with Tiltyard's own engine.
    pub fn memory_bytes(&self) -> u64 {
        self.caches
            .service_bytes(Some(self.model.size()), self.reward.as_ref().map(StoredModel::size))
    }

    /// The predictor's flags, given where it finds each model.
    pub(crate) fn flags(&self, model: &str, reward: Option<&str>) -> Vec<String> {
        let mut flags = vec![
            format!("--name={}", self.service),
            format!("--sized-for={}", self.caches.sized_for),
            format!("--model={model}"),
        ];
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

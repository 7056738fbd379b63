//! What all requests share: the models, and their queues.

use std::sync::Arc;

use anyhow::Context;
use tiltyard_domain::{
    failure::Failure,
    memory::{Caches, pool_tokens},
    spec::{GenerationParams, Settings},
};
use tiltyard_engine::{
    RewardModel,
    prompter::{PromptError, Prompter},
};
use tiltyard_host::telemetry::Metrics;

use crate::{
    artifacts::{Loaded, Writer},
    error::PredictError,
    priority::Priority,
    request_memory::RequestMemory,
    runner::{Generator, Limits, Pool, Pools, Runner},
};

pub(crate) struct Predictor {
    pub(crate) name: String,
    /// A predictor that only ranks, as an endpoint's does, has none.
    pub(crate) writer: Option<Writer>,
    /// Set if submissions share it, and send their settings with their requests.
    pub(crate) needed_tokens: Option<u32>,
    /// For a request that brings no settings.
    pub(crate) default_profile: Profile,
    pub(crate) request_memory: RequestMemory,
    pub(crate) metrics: Metrics,
    runner: Arc<Runner>,
    background: Arc<Runner>,
}

/// One submission's settings, bound to the models.
#[derive(Clone)]
pub(crate) struct Profile {
    pub(crate) params: GenerationParams,
    pub(crate) prompter: Option<Arc<Prompter>>,
    pub(crate) reward: Option<Arc<RewardModel>>,
}

impl Predictor {
    pub(crate) fn start(
        name: String,
        loaded: Loaded,
        needed_tokens: Option<u32>,
        limits: Limits,
    ) -> anyhow::Result<Arc<Self>> {
        let Loaded { writer, mut settings, reward } = loaded;
        let first = writer.as_ref().map(|it| it.model.footprint);
        let first = first
            .or(reward.as_ref().map(RewardModel::footprint))
            .context("give --model or --reward")?;
        if let Some(reward) = &reward {
            settings.reward_formatter = reward.formatter().clone();
        }
        let own_need = || pool_tokens(&settings, first, reward.is_some());
        let caches = Caches {
            needed_tokens: needed_tokens.unwrap_or_else(own_need),
            limits: limits.caches.limits(),
        };
        let pools = Pools {
            generator: Pool::new(caches.generator_tokens()),
            reward: Pool::new(reward.as_ref().map_or(0, |it| caches.reward_tokens(it.footprint()))),
            prefix_bytes: caches.prefix_bytes(first).try_into()?,
        };
        let reward = reward.map(|model| {
            let window = caches.reward_window(model.footprint());
            model.limited_to(window as usize)
        });
        let profile = Profile::new(settings, writer.as_ref(), reward.as_ref());
        let generator = writer.as_ref().map(|writer| writer.generator.clone());
        let metrics = Metrics::default();
        let start = |priority| {
            Runner::start(generator.clone(), pools.clone(), limits, priority, metrics.clone())
        };
        Ok(Arc::new(Self {
            default_profile: profile.map_err(Failure::from)?,
            request_memory: if needed_tokens.is_some() {
                RequestMemory::bounded()
            } else {
                RequestMemory::unbounded()
            },
            runner: start(Priority::Normal)?,
            background: start(Priority::Background)?,
            metrics,
            name,
            writer,
            needed_tokens,
        }))
    }

    pub(crate) fn profile(&self, settings: Settings) -> Result<Profile, PromptError> {
        Profile::new(settings, self.writer.as_ref(), self.default_profile.reward.as_deref())
    }

    /// Whether it could generate now.
    pub(crate) async fn check(&self) -> Result<(), PredictError> {
        match self.writer.as_ref().map(|writer| &writer.generator) {
            Some(Generator::Remote(vllm)) => vllm.check().await,
            Some(Generator::Own(_)) | None => Ok(()),
        }
    }

    pub(crate) fn runner(&self, priority: Priority) -> &Arc<Runner> {
        match priority {
            Priority::Normal => &self.runner,
            Priority::Background => &self.background,
        }
    }
}

impl Profile {
    fn new(
        settings: Settings,
        writer: Option<&Writer>,
        reward: Option<&RewardModel>,
    ) -> Result<Self, PromptError> {
        let bind =
            |it: &Writer| Prompter::new(&it.own_template, it.model.dimensions.context, &settings);
        let prompter = writer.map(bind).transpose()?.map(Arc::new);
        let reward =
            reward.map(|model| model.with_formatter(settings.reward_formatter)).transpose()?;
        Ok(Self { params: settings.generation, prompter, reward: reward.map(Arc::new) })
    }
}

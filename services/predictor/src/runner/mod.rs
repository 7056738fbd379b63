//! The bounded queue in front of whatever generates: our own engine, or another server.

mod engine;
mod leases;
mod pool;
mod updates;

use std::{num::NonZeroUsize, sync::Arc};

use rayon::{ThreadPoolBuildError, ThreadPoolBuilder};
use tiltyard_domain::spec::GenerationParams;
use tiltyard_engine::{
    Model, Outline, Ranking, RewardModel,
    generate::{Checked, Output, PrefixLimits, Request},
    prompter::RewardContext,
};
use tiltyard_host::{
    background::Background, process::blocking, settings::CacheSettings, telemetry::Metrics,
};
use tokio::sync::{
    OwnedSemaphorePermit, Semaphore,
    mpsc::{UnboundedSender, unbounded_channel},
};

use self::{
    engine::Engine,
    leases::{Leases, Room},
};
pub(crate) use self::{
    pool::Pool,
    updates::{Ranked, Update, Updates, text_of_best},
};
use crate::{error::PredictError, priority::Priority, vllm::Vllm};

const BACKGROUND_QUEUE: NonZeroUsize = NonZeroUsize::new(16).unwrap();
/// The scorer soon comes back to a prompt or never does, and an experiment asks for eight at a time.
const BACKGROUND_PREFIXES: usize = 8;
/// One ranking is tokenized while another runs. More would only hold memory.
const RANKINGS_MAX: usize = 2;

#[derive(Debug, Clone, Copy, clap::Args)]
pub(crate) struct Limits {
    /// Requests that may be running or waiting; further ones get 429
    #[arg(long, env = "TILTYARD_QUEUE", default_value = "32")]
    queue: NonZeroUsize,
    #[command(flatten)]
    pub(crate) caches: CacheSettings,
    #[command(flatten)]
    background: Background,
}

/// The memory for KV caches, which both priorities share.
#[derive(Clone)]
pub(crate) struct Pools {
    pub(crate) generator: Pool,
    pub(crate) reward: Pool,
    /// For each priority.
    pub(crate) prefix_bytes: usize,
}

pub(crate) struct Order {
    pub(crate) request: Request,
    /// Without it, nothing is ranked by reward.
    pub(crate) reward_input: Option<RewardInput>,
}

/// What it takes to rank the candidates.
pub(crate) struct RewardInput {
    pub(crate) model: Arc<RewardModel>,
    pub(crate) context: RewardContext,
    pub(crate) params: GenerationParams,
}

/// A place in the queue, taken before any work is spent on a request.
pub(crate) struct Place(
    #[expect(dead_code, reason = "held until it is dropped")] OwnedSemaphorePermit,
);

#[derive(Clone)]
pub(crate) enum Generator {
    Own(Arc<Model>),
    Remote(Arc<Vllm>),
}

impl Generator {
    pub(crate) fn outline(&self) -> Outline {
        match self {
            Self::Own(model) => model.outline(),
            Self::Remote(vllm) => vllm.model.clone(),
        }
    }
}

pub(crate) struct Runner {
    /// Without one, it only ranks.
    generator: Option<Generator>,
    engine: Engine,
    places: Arc<Semaphore>,
    rankings: Semaphore,
    pools: Pools,
    leases: Leases,
    priority: Priority,
    metrics: Metrics,
    pub(crate) queue_size: usize,
}

impl Runner {
    /// A runner for the background has threads that yield the CPU.
    pub(crate) fn start(
        generator: Option<Generator>,
        pools: Pools,
        limits: Limits,
        priority: Priority,
        metrics: Metrics,
    ) -> Result<Arc<Self>, ThreadPoolBuildError> {
        let (queue, prompts, threads) = match priority {
            Priority::Normal => (limits.queue, usize::MAX, None),
            Priority::Background => {
                let threads = ThreadPoolBuilder::new()
                    .num_threads(rayon::current_num_threads())
                    .start_handler(move |_| limits.background.enter());
                (BACKGROUND_QUEUE, BACKGROUND_PREFIXES, Some(threads.build()?))
            }
        };
        let own = match &generator {
            Some(Generator::Own(model)) => Some(Arc::clone(model)),
            Some(Generator::Remote(_)) | None => None,
        };
        let prefixes = PrefixLimits { bytes: pools.prefix_bytes, prompts };
        let queue_size = queue.get().min(Semaphore::MAX_PERMITS);
        Ok(Arc::new(Self {
            engine: Engine::start(own, prefixes, threads),
            leases: Leases::new(pools.generator.clone(), priority),
            places: Arc::new(Semaphore::new(queue_size)),
            rankings: Semaphore::new(RANKINGS_MAX),
            generator,
            pools,
            priority,
            metrics,
            queue_size,
        }))
    }

    pub(crate) fn take_place(&self) -> Result<Place, PredictError> {
        let place = Arc::clone(&self.places).try_acquire_owned();
        place.map(Place).map_err(|_| PredictError::Overloaded)
    }

    /// Waits for room in the KV cache. `held` is dropped when the work ends.
    pub(crate) async fn submit(
        self: &Arc<Self>,
        held: impl Send + 'static,
        order: Order,
    ) -> Result<Updates, PredictError> {
        let generator = self.generator.clone().ok_or(PredictError::OnlyRanks)?;
        let request = order.request.check(&generator.outline(), self.pools.generator.tokens())?;
        let room = match generator {
            Generator::Own(_) => self.leases.room_for(&request).await,
            // Another server has a cache of its own.
            Generator::Remote(_) => self.pools.generator.lease(0, self.priority).await.into(),
        };
        // Unbounded in name only: a request has at most one update for each of its tokens.
        let (runner, (updates, receiver)) = (Arc::clone(self), unbounded_channel());
        tokio::spawn(async move {
            let work = async {
                let output = runner.generate(&generator, request, room, &updates).await?;
                runner.rank(output, order.reward_input).await
            };
            let result = tokio::select! {
                result = work => result,
                () = updates.closed() => return,
            };
            // First, so that whoever hears the answer finds the place free.
            drop(held);
            updates.send(Update::Done(result)).ok();
        });
        Ok(Updates(receiver))
    }

    async fn generate(
        &self,
        generator: &Generator,
        request: Checked,
        room: Room,
        updates: &UnboundedSender<Update>,
    ) -> Result<Output, PredictError> {
        let updates = updates.clone();
        let on_text = move |words| drop(updates.send(Update::Text(words)));
        match generator {
            Generator::Own(_) => {
                let tokens = request.request().prompt.len();
                let output = self.engine.generate(request, room, Box::new(on_text)).await?;
                self.metrics.count_prompt(tokens, output.cached_tokens);
                Ok(output)
            }
            Generator::Remote(vllm) => {
                vllm.generate(request.request(), self.priority, on_text).await
            }
        }
    }

    async fn rank(
        &self,
        output: Output,
        input: Option<RewardInput>,
    ) -> Result<Ranked, PredictError> {
        let Some(RewardInput { model, context, params }) = input else {
            return Ok(Ranked::by_likelihood(output));
        };
        let _turn = self.rankings.acquire().await.expect("nothing closes it");
        let read = blocking(move || {
            let texts = Vec::from_iter(output.replies.iter().map(|reply| reply.text.as_str()));
            model.rank(&context, &texts, &params).map(|ranking| (ranking, output))
        });
        let (ranking, output) = read.await?;
        let (scores, texts) = self.score(ranking).await?;
        Ok(Ranked::by_reward(output, scores, &texts))
    }

    /// Waits for room in the reward model's KV cache. Also returns what it read for each score.
    pub(crate) async fn score(
        &self,
        ranking: Ranking,
    ) -> Result<(Vec<f32>, Vec<String>), PredictError> {
        let lease = self.pools.reward.lease(ranking.cache_tokens(), self.priority).await;
        self.engine.rank(ranking, lease.into()).await
    }
}

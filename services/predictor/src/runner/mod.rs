//! The bounded queue in front of whatever generates: our own engine, or another server.

mod engine;
mod pool;
mod remote;

use std::{
    num::NonZeroUsize,
    sync::{Arc, mpsc},
};

use rayon::{ThreadPoolBuildError, ThreadPoolBuilder};
use tiltyard_domain::{budget, spec::GenerationParams};
use tiltyard_engine::{
    Model, Outline, Ranking, RewardModel,
    generate::{Checked, Output, Reply, Request},
    prompter::{PromptError, RewardContext},
};
use tiltyard_host::background::Background;
use tokio::sync::{
    OwnedSemaphorePermit, Semaphore,
    mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
};

use self::pool::Lease;
pub(crate) use self::pool::Pool;
use crate::{error::PredictError, vllm::Vllm};

const BACKGROUND_QUEUE: NonZeroUsize = NonZeroUsize::new(16).unwrap();

#[derive(Debug, Clone, Copy, clap::Args)]
pub(crate) struct Limits {
    /// Requests that may be running or waiting; further ones get 429
    #[arg(long, env = "TILTYARD_QUEUE", default_value = "32")]
    pub(crate) queue: NonZeroUsize,
    /// Tokens of KV cache that running requests may hold in all [default: one full request, and at least 8192]
    #[arg(long, env = "TILTYARD_CACHE_TOKENS")]
    cache_tokens: Option<u32>,
    /// Memory for the KV caches of recent prompts; 0 keeps none
    #[arg(long, env = "TILTYARD_PREFIX_CACHE_MB", default_value_t = 256)]
    prefix_cache_mb: usize,
    #[command(flatten)]
    background: Background,
}

impl Limits {
    pub(crate) fn cache_tokens(&self, params: &GenerationParams) -> u32 {
        self.cache_tokens.unwrap_or(budget::cache_tokens(params).try_into().unwrap_or(u32::MAX))
    }
}

/// Each has a runner of its own, so no batch holds both.
#[derive(Clone, Copy)]
pub(crate) enum Priority {
    Normal,
    Background,
}

pub(crate) struct Order {
    pub(crate) request: Request,
    /// Without it, nothing is ranked by reward.
    pub(crate) reward_input: Option<RewardInput>,
}

/// What the reward model needs besides the candidates.
pub(crate) struct RewardInput {
    pub(crate) context: RewardContext,
    pub(crate) params: GenerationParams,
}

impl RewardInput {
    fn rank<'a>(
        &self,
        reward: &'a RewardModel,
        output: &Output,
    ) -> Result<Ranking<'a>, PromptError> {
        let texts = Vec::from_iter(output.replies.iter().map(|reply| reply.text.as_str()));
        reward.rank(&self.context, &texts, &self.params)
    }
}

pub(crate) enum Update {
    /// More of the first candidate.
    Text(String),
    Done(Result<Ranked, PredictError>),
}

pub(crate) struct Ranked {
    pub(crate) output: Output,
    /// For each reply: its reward, or else its mean log-probability.
    scores: Vec<f32>,
    /// What the reward model read for the best reply.
    pub(crate) best_reward_input: Option<String>,
}

impl Ranked {
    fn by_likelihood(output: Output) -> Self {
        Self {
            scores: output.replies.iter().map(Reply::mean_logprob).collect(),
            output,
            best_reward_input: None,
        }
    }

    fn by_reward(output: Output, scores: Vec<f32>, texts: &[String]) -> Self {
        let best = texts.iter().zip(&scores).min_by(|a, b| b.1.total_cmp(a.1));
        Self { best_reward_input: best.map(|(text, _)| text.clone()), output, scores }
    }

    /// Ties keep their order.
    pub(crate) fn best_first(&self) -> Vec<(&Reply, f32)> {
        let mut ranked: Vec<_> =
            self.output.replies.iter().zip(self.scores.iter().copied()).collect();
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        ranked
    }
}

/// A request's updates. Dropping it stops the work.
pub(crate) struct Updates(UnboundedReceiver<Update>);

impl Updates {
    pub(crate) async fn next(&mut self) -> Update {
        self.0.recv().await.unwrap_or(Update::Done(Err(PredictError::EngineStopped)))
    }

    pub(crate) async fn finished(mut self) -> Result<Ranked, PredictError> {
        loop {
            if let Update::Done(result) = self.next().await {
                return result;
            }
        }
    }
}

/// A place in the queue, taken before any work is spent on a request.
pub(crate) struct Place(
    #[expect(dead_code, reason = "held until it is dropped")] OwnedSemaphorePermit,
);

struct Ticket {
    /// Unbounded in name only: a request has at most one update for each of its tokens.
    updates: UnboundedSender<Update>,
    reward_input: Option<RewardInput>,
    place: Place,
    /// Another server has a cache of its own.
    lease: Option<Lease>,
}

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

enum Route {
    Engine(mpsc::Sender<(Ticket, Checked)>),
    Remote(remote::Remote),
}

pub(crate) struct Runner {
    model: Outline,
    route: Route,
    places: Arc<Semaphore>,
    cache: Pool,
    priority: Priority,
    pub(crate) limits: Limits,
}

impl Runner {
    /// A runner for the background has threads that yield the CPU, and keeps no prefixes.
    pub(crate) fn start(
        generator: Generator,
        reward: Option<Arc<RewardModel>>,
        cache: Pool,
        limits: Limits,
        priority: Priority,
    ) -> Result<Self, ThreadPoolBuildError> {
        let (limits, pool) = match priority {
            Priority::Normal => (limits, None),
            Priority::Background => {
                let pool = ThreadPoolBuilder::new()
                    .num_threads(rayon::current_num_threads())
                    .start_handler(move |_| limits.background.enter());
                (
                    Limits { queue: BACKGROUND_QUEUE, prefix_cache_mb: 0, ..limits },
                    Some(pool.build()?),
                )
            }
        };
        let model = generator.outline();
        let route = match generator {
            Generator::Own(model) => Route::Engine(engine::start(model, reward, limits, pool)),
            Generator::Remote(vllm) => {
                Route::Remote(remote::Remote { vllm, reward, priority, pool: pool.map(Arc::new) })
            }
        };
        let places = Arc::new(Semaphore::new(limits.queue.get().min(Semaphore::MAX_PERMITS)));
        Ok(Self { model, route, places, cache, priority, limits })
    }

    pub(crate) fn take_place(&self) -> Result<Place, PredictError> {
        Arc::clone(&self.places)
            .try_acquire_owned()
            .map(Place)
            .map_err(|_| PredictError::Overloaded)
    }

    /// Waits for room in the KV cache.
    pub(crate) async fn submit(&self, place: Place, order: Order) -> Result<Updates, PredictError> {
        let request = order.request.check(&self.model, self.cache.tokens())?;
        let lease = match self.route {
            Route::Engine(_) => Some(self.cache.lease(request.cache_tokens(), self.priority).await),
            Route::Remote(_) => None,
        };
        let (updates, receiver) = unbounded_channel();
        let ticket = Ticket { updates, reward_input: order.reward_input, place, lease };
        match &self.route {
            Route::Engine(orders) => {
                orders.send((ticket, request)).map_err(|_| PredictError::EngineStopped)?
            }
            Route::Remote(remote) => drop(tokio::spawn(remote.clone().serve(ticket, request))),
        }
        Ok(Updates(receiver))
    }
}

impl Ticket {
    fn is_wanted(&self) -> bool {
        !self.updates.is_closed()
    }

    fn answer(self, result: Result<Ranked, PredictError>) {
        // First, so that whoever hears the answer finds the place free.
        drop((self.place, self.lease));
        self.updates.send(Update::Done(result)).ok();
    }
}

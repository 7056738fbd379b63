//! A thread that drives the engine, and the bounded queue in front of it.

use std::{
    collections::VecDeque,
    num::NonZeroUsize,
    sync::{Arc, mpsc},
    thread,
};

use rayon::{ThreadPool, ThreadPoolBuildError, ThreadPoolBuilder};
use tiltyard_domain::prompt::Text;
use tiltyard_engine::{
    Model, Ranking, RewardModel,
    generate::{Checked, Output, Reply, Request, Scheduler},
};
use tiltyard_runtime::background::Background;
use tokio::sync::{
    OwnedSemaphorePermit, Semaphore,
    mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
};

use crate::error::PredictError;

const BACKGROUND_QUEUE: NonZeroUsize = NonZeroUsize::new(16).unwrap();

#[derive(Debug, Clone, Copy, clap::Args)]
pub(crate) struct Limits {
    /// Requests that may be running or waiting; further ones get 429
    #[arg(long, env = "TILTYARD_QUEUE", default_value = "32")]
    pub(crate) queue: NonZeroUsize,
    /// Tokens of KV cache that running requests may hold in all
    #[arg(long, env = "TILTYARD_CACHE_TOKENS", default_value_t = 16_384)]
    cache_tokens: usize,
    /// Memory for the KV caches of recent prompts; 0 keeps none
    #[arg(long, env = "TILTYARD_PREFIX_CACHE_MB", default_value_t = 256)]
    prefix_cache_mb: usize,
    #[command(flatten)]
    background: Background,
}

/// Each has a runner of its own, so no batch holds both.
#[derive(Clone, Copy)]
pub(crate) enum Priority {
    Normal,
    Background,
}

pub(crate) struct Order {
    pub(crate) request: Request,
    /// What the reward model reads before each candidate. Without it, nothing is ranked by reward.
    pub(crate) reward_context: Option<Text>,
}

pub(crate) enum Update {
    /// More of the first candidate.
    Text(String),
    Done(Result<Ranked, PredictError>),
}

pub(crate) struct Ranked {
    pub(crate) output: Output,
    /// For each reply: its reward, or else its mean log-probability.
    pub(crate) scores: Vec<f32>,
}

impl Ranked {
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
    reward_context: Option<Text>,
    place: Place,
}

type Orders = mpsc::Receiver<(Ticket, Checked)>;

pub(crate) struct Runner {
    model: Arc<Model>,
    orders: mpsc::Sender<(Ticket, Checked)>,
    places: Arc<Semaphore>,
    pub(crate) limits: Limits,
}

impl Runner {
    pub(crate) fn start(
        model: Arc<Model>,
        reward: Option<Arc<RewardModel>>,
        limits: Limits,
    ) -> Self {
        Self::start_in(None, model, reward, limits)
    }

    /// A second runner of the same models, on threads that yield the CPU. It keeps no prefixes.
    pub(crate) fn in_background(
        &self,
        reward: Option<Arc<RewardModel>>,
    ) -> Result<Self, ThreadPoolBuildError> {
        let limits = Limits { queue: BACKGROUND_QUEUE, prefix_cache_mb: 0, ..self.limits };
        let pool = ThreadPoolBuilder::new()
            .num_threads(rayon::current_num_threads())
            .start_handler(move |_| limits.background.enter());
        Ok(Self::start_in(Some(pool.build()?), Arc::clone(&self.model), reward, limits))
    }

    fn start_in(
        pool: Option<ThreadPool>,
        model: Arc<Model>,
        reward: Option<Arc<RewardModel>>,
        limits: Limits,
    ) -> Self {
        let (orders, inbox) = mpsc::channel();
        let for_thread = Arc::clone(&model);
        let drive = move || drive(&for_thread, reward.as_deref(), limits, inbox);
        thread::spawn(move || match pool {
            Some(pool) => pool.install(drive),
            None => drive(),
        });
        let places = Arc::new(Semaphore::new(limits.queue.get().min(Semaphore::MAX_PERMITS)));
        Self { model, orders, places, limits }
    }

    pub(crate) fn take_place(&self) -> Result<Place, PredictError> {
        Arc::clone(&self.places)
            .try_acquire_owned()
            .map(Place)
            .map_err(|_| PredictError::Overloaded)
    }

    pub(crate) fn submit(&self, place: Place, order: Order) -> Result<Updates, PredictError> {
        let request = order.request.check(&self.model, self.limits.cache_tokens)?;
        let (updates, receiver) = unbounded_channel();
        let ticket = Ticket { updates, reward_context: order.reward_context, place };
        self.orders.send((ticket, request)).map_err(|_| PredictError::EngineStopped)?;
        Ok(Updates(receiver))
    }
}

impl Ticket {
    fn is_wanted(&self) -> bool {
        !self.updates.is_closed()
    }

    fn answer(self, result: Result<Ranked, PredictError>) {
        // First, so that whoever hears the answer finds the place free.
        drop(self.place);
        self.updates.send(Update::Done(result)).ok();
    }
}

/// Blocks, using no CPU, whenever there is nothing to do.
fn drive(model: &Model, reward: Option<&RewardModel>, limits: Limits, mut inbox: Orders) {
    let prefix_bytes = limits.prefix_cache_mb.saturating_mul(1 << 20);
    let scheduler = Scheduler::new(model, limits.cache_tokens, prefix_bytes);
    let mut engine = Engine { scheduler, reward, rankings: VecDeque::new() };
    while let Ok((ticket, request)) = inbox.recv() {
        engine.scheduler.add(ticket, request);
        let (engine, inbox) = (&mut engine, &mut inbox);
        // Inside the pool, each kernel starts on this thread rather than waking another for it.
        rayon::scope(move |_| {
            while !engine.scheduler.is_idle() || !engine.rankings.is_empty() {
                engine.generate();
                engine.rank();
                inbox
                    .try_iter()
                    .for_each(|(ticket, request)| engine.scheduler.add(ticket, request));
            }
        });
    }
}

/// Generating and ranking take turns, a pass each, so that neither stalls the other for long.
struct Engine<'a> {
    scheduler: Scheduler<'a, Ticket>,
    reward: Option<&'a RewardModel>,
    rankings: VecDeque<(Ticket, Output, Ranking<'a>)>,
}

impl Engine<'_> {
    fn generate(&mut self) {
        self.scheduler.retain(Ticket::is_wanted);
        let on_text =
            |ticket: &Ticket, text: &str| drop(ticket.updates.send(Update::Text(text.to_owned())));
        for (ticket, output) in self.scheduler.step(on_text) {
            let Some((reward, context)) = self.reward.zip(ticket.reward_context.as_ref()) else {
                let scores = output.replies.iter().map(Reply::mean_logprob).collect();
                ticket.answer(Ok(Ranked { output, scores }));
                continue;
            };
            let texts: Vec<_> = output.replies.iter().map(|reply| reply.text.as_str()).collect();
            match reward.begin(context, &texts) {
                Ok(ranking) => self.rankings.push_back((ticket, output, ranking)),
                Err(error) => ticket.answer(Err(error.into())),
            }
        }
    }

    fn rank(&mut self) {
        self.rankings.retain(|(ticket, ..)| ticket.is_wanted());
        if let Some(scores) = self.rankings.front_mut().and_then(|(.., ranking)| ranking.advance())
            && let Some((ticket, output, _)) = self.rankings.pop_front()
        {
            ticket.answer(Ok(Ranked { output, scores }));
        }
    }
}

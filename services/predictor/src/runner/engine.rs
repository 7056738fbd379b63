//! A thread that drives Tiltyard's own engine.

use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    process,
    sync::{Arc, mpsc},
    thread,
};

use rayon::ThreadPool;
use tiltyard_engine::{
    Model, Ranking, RewardModel,
    generate::{Checked, Output, Scheduler},
};

use super::{Limits, Ranked, Ticket, Update};

type Orders = mpsc::Receiver<(Ticket, Checked)>;

/// Without a pool, it runs on the global one. It ends when the sender is dropped.
pub(super) fn start(
    model: Arc<Model>,
    reward: Option<Arc<RewardModel>>,
    limits: Limits,
    pool: Option<ThreadPool>,
) -> mpsc::Sender<(Ticket, Checked)> {
    let (orders, inbox) = mpsc::channel();
    let drive = move || drive(&model, reward.as_deref(), limits, inbox);
    let run = move || match pool {
        Some(pool) => pool.install(drive),
        None => drive(),
    };
    // A predictor without its engine would look healthy, and so never be replaced.
    thread::spawn(move || catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| process::abort()));
    orders
}

/// Blocks, using no CPU, whenever there is nothing to do.
fn drive(model: &Model, reward: Option<&RewardModel>, limits: Limits, mut inbox: Orders) {
    let prefix_bytes = limits.prefix_cache_mb.saturating_mul(1 << 20);
    let scheduler = Scheduler::new(model, prefix_bytes);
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
            let Some((reward, input)) = self.reward.zip(ticket.reward_input.as_ref()) else {
                ticket.answer(Ok(Ranked::by_likelihood(output)));
                continue;
            };
            match input.rank(reward, &output) {
                Ok(ranking) => self.rankings.push_back((ticket, output, ranking)),
                Err(error) => ticket.answer(Err(error.into())),
            }
        }
    }

    fn rank(&mut self) {
        self.rankings.retain(|(ticket, ..)| ticket.is_wanted());
        if let Some(scores) = self.rankings.front_mut().and_then(|(.., ranking)| ranking.advance())
            && let Some((ticket, output, ranking)) = self.rankings.pop_front()
        {
            ticket.answer(Ok(Ranked::by_reward(output, scores, ranking.texts())));
        }
    }
}

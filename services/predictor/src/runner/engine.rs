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
    Model, Ranking,
    generate::{Checked, Output, PrefixLimits, Scheduler, Words},
};
use tokio::sync::oneshot;

use super::leases::Room;
use crate::error::PredictError;

type OnText = Box<dyn Fn(Words) + Send>;
type Scores = (Vec<f32>, Vec<String>);

/// The thread ends when this is dropped.
pub(super) struct Engine(mpsc::Sender<Work>);

enum Work {
    Generate(Checked, OnText, Ticket<Output>),
    Rank(Ranking, Ticket<Scores>),
}

/// Its room is freed only when the thread has let go of the cache.
struct Ticket<T> {
    result: oneshot::Sender<T>,
    room: Room,
}

impl<T> Ticket<T> {
    fn is_wanted(&self) -> bool {
        !self.result.is_closed()
    }

    fn answer(self, result: T) {
        drop(self.room);
        self.result.send(result).ok();
    }
}

impl Engine {
    /// Without a `model` it only ranks. Without `threads` it runs on the global pool.
    pub(super) fn start(
        model: Option<Arc<Model>>,
        prefixes: PrefixLimits,
        threads: Option<ThreadPool>,
    ) -> Self {
        let (work, inbox) = mpsc::channel();
        let drive = move || {
            let scheduler = model.as_deref().map(|model| Scheduler::new(model, prefixes));
            Turns { scheduler, rankings: VecDeque::new() }.drive(inbox);
        };
        let run = move || match threads {
            Some(threads) => threads.install(drive),
            None => drive(),
        };
        // A predictor without its engine would look healthy, and so never be replaced.
        thread::spawn(move || {
            catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| process::abort())
        });
        Self(work)
    }

    /// `on_text` gets the first candidate as it is written. Dropping the future stops the work.
    pub(super) async fn generate(
        &self,
        request: Checked,
        room: Room,
        on_text: OnText,
    ) -> Result<Output, PredictError> {
        self.run(room, |ticket| Work::Generate(request, on_text, ticket)).await
    }

    pub(super) async fn rank(&self, ranking: Ranking, room: Room) -> Result<Scores, PredictError> {
        self.run(room, |ticket| Work::Rank(ranking, ticket)).await
    }

    async fn run<T>(
        &self,
        room: Room,
        work: impl FnOnce(Ticket<T>) -> Work,
    ) -> Result<T, PredictError> {
        let (result, receiver) = oneshot::channel();
        self.0.send(work(Ticket { result, room })).map_err(|_| PredictError::EngineStopped)?;
        receiver.await.map_err(|_| PredictError::EngineStopped)
    }
}

/// Generating and ranking take turns, a pass each, so that neither stalls the other for long.
struct Turns<'a> {
    scheduler: Option<Scheduler<'a, (OnText, Ticket<Output>)>>,
    rankings: VecDeque<(Ranking, Ticket<Scores>)>,
}

impl Turns<'_> {
    /// Blocks, using no CPU, whenever there is nothing to do.
    fn drive(mut self, mut inbox: mpsc::Receiver<Work>) {
        while let Ok(work) = inbox.recv() {
            self.add(work);
            let (turns, inbox) = (&mut self, &mut inbox);
            // Inside the pool, each kernel starts on this thread rather than waking another for it.
            rayon::scope(move |_| {
                while !turns.is_idle() {
                    turns.generate();
                    turns.rank();
                    inbox.try_iter().for_each(|work| turns.add(work));
                }
            });
        }
    }

    fn add(&mut self, work: Work) {
        match (work, &mut self.scheduler) {
            (Work::Rank(ranking, ticket), _) => self.rankings.push_back((ranking, ticket)),
            (Work::Generate(request, on_text, ticket), Some(scheduler)) => {
                scheduler.add((on_text, ticket), request)
            }
            (Work::Generate(..), None) => {}
        }
    }

    fn is_idle(&self) -> bool {
        self.scheduler.as_ref().is_none_or(Scheduler::is_idle) && self.rankings.is_empty()
    }

    fn generate(&mut self) {
        let Some(scheduler) = &mut self.scheduler else { return };
        scheduler.retain(|(_, ticket)| ticket.is_wanted());
        for ((_, ticket), output) in scheduler.step(|(on_text, _), text| on_text(text)) {
            ticket.answer(output);
        }
    }

    fn rank(&mut self) {
        self.rankings.retain(|(_, ticket)| ticket.is_wanted());
        if let Some(scores) = self.rankings.front_mut().and_then(|(ranking, _)| ranking.advance())
            && let Some((ranking, ticket)) = self.rankings.pop_front()
        {
            let texts = ranking.texts().to_vec();
            drop(ranking);
            ticket.answer((scores, texts));
        }
    }
}

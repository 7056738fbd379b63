//! A view of all submissions at once, for decisions that concern more than one.
//!
//! It is the same fold as any other, run over the whole log. Each read first catches up with the
//! log's end, so there is nothing running in the background and nothing stale.

mod checkpoint;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    pin::pin,
    sync::Arc,
};

use async_nats::jetstream::message::StreamMessage;
use futures_util::TryStreamExt;
use tiltyard_domain::{
    arena::champion::Title,
    event::{Sequence, Stage},
    id::{Developer, ServiceName, SubmissionId},
    submission::{Status, Submission},
};
use tokio::sync::Mutex;

use crate::{
    EventLog, Unavailable,
    event_log::{read_fact, service_of},
};

/// A restart reads at most about this many facts again.
const FACTS_PER_CHECKPOINT: u64 = 10_000;

/// The state of the platform at one position in the log.
#[derive(Default)]
pub struct Roster {
    pub position: Sequence,
    /// Every submission ever, oldest first.
    pub all: Vec<(SubmissionId, Developer)>,
    /// Those that are not torn down.
    pub live: BTreeMap<ServiceName, Submission>,
    /// Those with a fact that only a newer Tiltyard can read.
    pub parked: BTreeSet<ServiceName>,
    pub title: Title,
    /// The message at `position`. If the log has another there, it is not the log that was read.
    anchor: Vec<u8>,
}

impl Roster {
    /// Where a reader must start so as to see every fact that makes one of these stages due.
    pub(crate) fn oldest_trigger(&self, stages: &[Stage]) -> Sequence {
        let due = self.live.values().filter_map(|submission| submission.work.as_ref());
        let triggers = due.filter(|work| stages.contains(&work.stage)).map(|work| work.trigger);
        triggers.min().unwrap_or(self.position + 1)
    }

    fn take(&mut self, message: &StreamMessage) {
        self.position = message.sequence;
        message.payload[..].clone_into(&mut self.anchor);
        let Some(service) = service_of(&message.subject) else { return };
        let fact = match read_fact(&service, message) {
            Ok(Some(fact)) => fact,
            Ok(None) => return,
            Err(_) => return self.park(service),
        };
        if let Some(submission) = self.live.get_mut(&service) {
            if submission.apply(message.sequence, &fact).is_ok() {
                self.title.apply(&fact.event, submission);
            }
            if submission.status == Status::TornDown {
                self.live.remove(&service);
            }
        } else if let Some(submission) = Submission::start(message.sequence, &fact) {
            self.all.push((submission.accepted.id.clone(), submission.accepted.developer.clone()));
            self.live.insert(service, submission);
        }
    }

    fn park(&mut self, service: ServiceName) {
        self.live.remove(&service);
        self.parked.insert(service);
    }
}

#[derive(Clone)]
pub struct Catalog {
    events: EventLog,
    checkpoint: PathBuf,
    /// With the position of the last checkpoint; `None` until the first read.
    state: Arc<Mutex<Option<(Roster, Sequence)>>>,
}

impl Catalog {
    pub(crate) fn new(events: EventLog, checkpoint: PathBuf) -> Self {
        Self { events, checkpoint, state: Arc::default() }
    }

    /// `look` sees every fact that was stored before this call.
    pub async fn read<T>(&self, look: impl FnOnce(&Roster) -> T) -> Result<T, Unavailable> {
        let facts = &self.events.facts;
        let mut state = self.state.lock().await;
        let (roster, saved) = match &mut *state {
            Some(state) => state,
            unread => {
                let roster = checkpoint::load(&self.checkpoint, &self.events).await?;
                let position = roster.position;
                unread.insert((roster, position))
            }
        };
        if !facts.has(roster.position, &roster.anchor).await? {
            tracing::warn!("the log has lost its end, or is another log; reading it afresh");
            (*roster, *saved) = Default::default();
        }
        let mut news = pin!(facts.scan(roster.position, facts.last_sequence().await?));
        while let Some(message) = news.try_next().await? {
            roster.take(&message);
        }
        if roster.position - *saved >= FACTS_PER_CHECKPOINT {
            *saved = roster.position;
            checkpoint::save(&self.checkpoint, roster).await;
        }
        Ok(look(roster))
    }
}

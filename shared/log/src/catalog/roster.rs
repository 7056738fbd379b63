//! Every submission at one position in the log.

use std::collections::BTreeSet;

use async_nats::jetstream::message::StreamMessage;
use tiltyard_domain::{
    arena::champion::Title,
    blend::Roll,
    event::{Sequence, Stage},
    id::{Developer, ServiceName, SubmissionId},
    submission::{Status, Submission},
};

use crate::{
    event_log::{read_fact, service_of},
    projection::Fold,
};

#[derive(Default)]
pub struct Roster {
    pub position: Sequence,
    /// Every submission ever, oldest first.
    pub all: Vec<(SubmissionId, Developer)>,
    /// Those that are not torn down.
    pub live: Roll,
    /// Those with a fact that only a newer Tiltyard can read.
    pub parked: BTreeSet<ServiceName>,
    pub title: Title,
}

impl Roster {
    /// A copy that leaves out the submissions which are torn down.
    pub fn without_history(&self) -> Self {
        let (live, parked, title) = (self.live.clone(), self.parked.clone(), self.title.clone());
        Self { position: self.position, all: Vec::new(), live, parked, title }
    }

    /// Where a reader must start so as to see every fact that makes one of these stages due.
    pub(crate) fn oldest_trigger(&self, stages: &[Stage]) -> Sequence {
        let due = self.live.values().filter_map(|submission| submission.work.as_ref());
        let triggers = due.filter(|work| stages.contains(&work.stage)).map(|work| work.trigger);
        triggers.min().unwrap_or(self.position + 1)
    }

    pub(super) fn park(&mut self, service: ServiceName) {
        self.live.remove(&service);
        self.parked.insert(service);
    }
}

impl Fold for Roster {
    fn apply(&mut self, message: &StreamMessage) {
        self.position = message.sequence;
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
}

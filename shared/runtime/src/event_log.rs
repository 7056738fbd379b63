//! The facts of every submission, one subject each.

use std::time::Duration;

use futures_util::{Stream as AsyncStream, StreamExt, TryStreamExt, future, stream};
use jiff::Timestamp;
use tiltyard_domain::{
    event::{Accepted, Event, Fact, FactId, Sequence},
    id::{ServiceName, SubmissionId},
    submission::{Refusal, Submission},
};
use tiltyard_wire::{DecodeError, decode_fact, encode_fact};

use crate::{
    Journal, Queue, Unavailable,
    stream::{Notifications, Stream},
};

const ALL_SUBJECTS: &str = "facts.*";
/// A conflict means that another writer made progress, so this is hard to reach.
const CONFLICTS_MAX: usize = 100;
const UNANSWERED_APPENDS_MAX: usize = 3;
const CONCURRENT_READS: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    #[error("there is no submission {0}; `tiltyard list` shows the ones that exist")]
    NotFound(String),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("a fact of {service} cannot be read: {cause}")]
    Parked { service: ServiceName, cause: DecodeError },
    #[error("too many writers are changing {0} at once; try again")]
    Contended(ServiceName),
}

/// What is on one submission's subject.
#[derive(Debug, Default)]
pub struct History {
    pub facts: Vec<(Sequence, Fact)>,
    /// Counts junk too, since the server does.
    last: Sequence,
}

impl History {
    pub fn submission(&self) -> Option<Submission> {
        self.submission_at(Sequence::MAX)
    }

    /// The state just after the given position in the log.
    pub fn submission_at(&self, position: Sequence) -> Option<Submission> {
        let facts = self.facts.iter().take_while(|(sequence, _)| *sequence <= position);
        Submission::replay(facts.map(|(sequence, fact)| (*sequence, fact)))
    }
}

#[derive(Clone)]
pub struct EventLog {
    facts: Stream,
    journal: Journal,
    service: &'static str,
}

impl EventLog {
    pub(crate) fn new(facts: Stream, journal: Journal, service: &'static str) -> Self {
        Self { facts, journal, service }
    }

    pub async fn history(&self, service: &ServiceName) -> Result<History, LogError> {
        let mut history = History::default();
        while let Some(message) = self.facts.next(&subject(service), history.last).await? {
            history.last = message.sequence;
            match decode_fact(&message.payload) {
                Ok(fact) => history.facts.push((message.sequence, fact)),
                Err(DecodeError::Junk) => {
                    tracing::warn!(%service, message.sequence, "skipped junk in the log")
                }
                Err(cause @ DecodeError::Newer(_)) => {
                    return Err(LogError::Parked { service: service.clone(), cause });
                }
            }
        }
        Ok(history)
    }

    pub async fn submission(&self, id: &SubmissionId) -> Result<Submission, LogError> {
        self.submission_at(id, Sequence::MAX).await
    }

    /// As it was at `position` in the log.
    pub async fn submission_at(
        &self,
        id: &SubmissionId,
        position: Sequence,
    ) -> Result<Submission, LogError> {
        let found = self.history(&id.service()).await?.submission_at(position);
        found
            .filter(|found| found.accepted.id == *id)
            .ok_or_else(|| LogError::NotFound(id.to_string()))
    }

    /// Every submission that can be read, oldest first, as it was at `position` in the log.
    pub async fn submissions_at(&self, position: Sequence) -> Result<Vec<Submission>, LogError> {
        let subjects = self.facts.subjects(ALL_SUBJECTS).await?;
        let services: Vec<_> = subjects.iter().filter_map(|subject| service_of(subject)).collect();
        let mut reads = stream::iter(services)
            .map(|service| async move { self.history(&service).await })
            .buffer_unordered(CONCURRENT_READS);
        let mut submissions = Vec::new();
        while let Some(read) = reads.next().await {
            match read {
                Ok(history) => submissions.extend(history.submission_at(position)),
                Err(parked @ LogError::Parked { .. }) => tracing::warn!("{parked}"),
                Err(error) => return Err(error),
            }
        }
        submissions.sort_by_key(|submission| submission.submitted_at);
        Ok(submissions)
    }

    pub async fn submissions(&self) -> Result<Vec<Submission>, LogError> {
        self.submissions_at(Sequence::MAX).await
    }

    /// The sequence of the latest fact of any submission.
    pub async fn position(&self) -> Result<Sequence, LogError> {
        Ok(self.facts.last_sequence().await?)
    }

    /// Whether any fact has been written under this name.
    pub async fn is_taken(&self, service: &ServiceName) -> Result<bool, LogError> {
        Ok(self.facts.next(&subject(service), 0).await?.is_some())
    }

    /// Starts a submission unless its service name is taken. Returns whichever has that name.
    pub async fn create(&self, accepted: Accepted) -> Result<Option<Submission>, LogError> {
        let service = accepted.id.service();
        let fact = Fact {
            id: new_fact_id(),
            time: Timestamp::now(),
            actor: accepted.developer.to_string(),
            event: Event::Accepted(Box::new(accepted)),
        };
        match self.facts.append_after(subject(&service), 0, encode_fact(&fact)).await? {
            Some(sequence) => Ok(Submission::start(sequence, &fact)),
            None => Ok(self.history(&service).await?.submission()),
        }
    }

    /// Appends what `decide` makes of the present state, as this service's own doing.
    pub async fn append(
        &self,
        id: &SubmissionId,
        decide: impl Fn(&Submission) -> Result<Event, Refusal>,
    ) -> Result<(FactId, Submission), LogError> {
        self.append_as(self.service, id, decide).await
    }

    /// Appends what `decide` makes of the present state, if the fold accepts it. When another
    /// writer gets in first, it folds again and decides again. Returns the state after the fact.
    pub async fn append_as(
        &self,
        actor: &str,
        id: &SubmissionId,
        decide: impl Fn(&Submission) -> Result<Event, Refusal>,
    ) -> Result<(FactId, Submission), LogError> {
        let (service, fact_id) = (id.service(), new_fact_id());
        let mut unanswered = 0;
        self.journal.flush().await;
        for _ in 0..CONFLICTS_MAX {
            let history = self.history(&service).await?;
            // An append whose answer was lost may have been stored all the same.
            let stored = history.facts.iter().find(|(_, fact)| fact.id == fact_id).cloned();
            let before = history
                .submission_at(stored.as_ref().map_or(Sequence::MAX, |(sequence, _)| sequence - 1))
                .filter(|found| found.accepted.id == *id)
                .ok_or_else(|| LogError::NotFound(id.to_string()))?;
            if let Some((sequence, fact)) = stored {
                return self.announce(&before, sequence, fact).await;
            }
            let event = decide(&before)?;
            let fact = Fact {
                id: fact_id.clone(),
                time: Timestamp::now(),
                actor: actor.to_owned(),
                event,
            };
            before.clone().apply(Sequence::MAX, &fact)?;
            match self.facts.append_after(subject(&service), history.last, encode_fact(&fact)).await
            {
                Ok(Some(sequence)) => return self.announce(&before, sequence, fact).await,
                Ok(None) => {}
                Err(_) if unanswered < UNANSWERED_APPENDS_MAX => unanswered += 1,
                Err(error) => return Err(error.into()),
            }
        }
        Err(LogError::Contended(service))
    }

    async fn announce(
        &self,
        before: &Submission,
        sequence: Sequence,
        fact: Fact,
    ) -> Result<(FactId, Submission), LogError> {
        let mut after = before.clone();
        after.apply(sequence, &fact)?;
        for line in before.narrate(&fact, &after) {
            self.journal.write(&before.accepted.id.service(), line);
        }
        self.journal.flush().await;
        Ok((fact.id, after))
    }

    /// Where each fact after `position` lies, for one submission or all. It never ends.
    pub fn follow(
        &self,
        service: Option<&ServiceName>,
        position: Sequence,
    ) -> impl AsyncStream<Item = Result<(ServiceName, Sequence), Unavailable>> + use<> {
        let subject = service.map_or_else(|| ALL_SUBJECTS.to_owned(), subject);
        self.facts.read(subject, position, true).try_filter_map(|message| {
            future::ok(service_of(&message.subject).map(|service| (service, message.sequence)))
        })
    }

    /// Delivers every fact to one of the readers that share `name`.
    pub async fn queue(&self, name: &str, lease: Duration) -> Result<Queue, Unavailable> {
        Queue::open(self.facts.clone(), name, lease).await
    }

    pub(crate) async fn notifications(
        &self,
        service: &ServiceName,
    ) -> Result<Notifications, Unavailable> {
        self.facts.notifications(&subject(service)).await
    }

    pub(crate) fn service(&self) -> &'static str {
        self.service
    }
}

fn subject(service: &ServiceName) -> String {
    format!("facts.{service}")
}

fn service_of(subject: &str) -> Option<ServiceName> {
    ServiceName::parse(subject.strip_prefix("facts.")?)
}

fn new_fact_id() -> FactId {
    FactId(uuid::Uuid::new_v4().simple().to_string())
}

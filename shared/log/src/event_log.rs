//! The facts of every submission, one subject each.

use async_nats::jetstream::message::StreamMessage;
use futures_util::{
    Stream as AsyncStream, TryStreamExt,
    future::{self, BoxFuture},
};
use jiff::Timestamp;
use tiltyard_domain::{
    event::{Accepted, Event, Fact, FactId, Sequence},
    failure::{Failure, Fault},
    id::{ServiceName, SubmissionId},
    submission::{Refusal, Submission},
};
use tiltyard_host::telemetry::TraceParent;
use tiltyard_wire::{DecodeError, decode_fact, encode_fact};

use crate::{
    Journal, Unavailable,
    stream::{Expected, Notifications, Stream, trace_of},
};

const ALL_SUBJECTS: &str = "facts.*";
/// A conflict means that another writer made progress, so this is hard to reach.
const CONFLICTS_MAX: usize = 100;
const UNANSWERED_APPENDS_MAX: usize = 3;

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

impl From<LogError> for Failure {
    fn from(error: LogError) -> Self {
        let (fault, code, remedy) = match error {
            LogError::Refused(_) => return Self::cancelled(),
            LogError::Parked { .. } => {
                (Fault::Passing, "parked", "The operator should upgrade every service")
            }
            LogError::NotFound(_) | LogError::Unavailable(_) | LogError::Contended(_) => {
                (Fault::Passing, "log_unavailable", "The operator should check on NATS")
            }
        };
        Self::new(fault, code, error, remedy)
    }
}

/// What is on one submission's subject.
#[derive(Debug, Default)]
pub struct History {
    pub facts: Vec<(Sequence, Fact)>,
    /// Counts junk too, since the server does.
    last: Sequence,
    /// The trace in which it was accepted, which all work on it joins.
    pub trace: Option<TraceParent>,
}

impl History {
    /// Whether nothing at all is on the subject.
    pub fn is_blank(&self) -> bool {
        self.last == 0
    }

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
    pub(crate) facts: Stream,
    journal: Journal,
    service: &'static str,
}

impl EventLog {
    pub(crate) fn new(facts: Stream, journal: Journal, service: &'static str) -> Self {
        Self { facts, journal, service }
    }

    pub fn history<'a>(
        &'a self,
        service: &'a ServiceName,
    ) -> BoxFuture<'a, Result<History, LogError>> {
        Box::pin(async move {
            let messages = self.facts.chain(&subject(service)).await?;
            let mut history = History {
                facts: Vec::new(),
                last: messages.last().map_or(0, |last| last.sequence),
                trace: messages.first().and_then(|first| trace_of(&first.headers)),
            };
            for message in messages {
                history
                    .facts
                    .extend(read_fact(service, &message)?.map(|fact| (message.sequence, fact)));
            }
            Ok(history)
        })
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

    /// The sequence of the latest fact of any submission.
    pub async fn position(&self) -> Result<Sequence, LogError> {
        Ok(self.facts.last_sequence().await?)
    }

    /// Starts a submission unless its service name is taken. Returns whichever has that name.
    ///
    /// With `position`, it does so only if the whole log still ends there.
    pub async fn create(
        &self,
        accepted: Accepted,
        position: Option<Sequence>,
    ) -> Result<Option<Submission>, LogError> {
        let service = accepted.id.service();
        let fact = Fact {
            id: new_fact_id(),
            time: Timestamp::now(),
            actor: accepted.developer.to_string(),
            event: Event::Accepted(Box::new(accepted)),
        };
        let expected = Expected { on_subject: 0, in_stream: position };
        match self.facts.append_if(subject(&service), expected, encode_fact(&fact)).await {
            Ok(Some(sequence)) => Ok(Submission::start(sequence, &fact)),
            Ok(None) => Ok(self.history(&service).await?.submission()),
            // Its answer may have been lost, and not the fact.
            Err(error) => self.history(&service).await?.submission().map(Some).ok_or(error.into()),
        }
    }

    /// Appends what `decide` makes of the present state, as this service's own doing.
    pub async fn append(
        &self,
        id: &SubmissionId,
        decide: impl Fn(&Submission) -> Result<Event, Refusal>,
    ) -> Result<(FactId, Submission), LogError> {
        self.append_as(self.service, id, None, decide).await
    }

    /// Appends what `decide` makes of the present state, if the fold accepts it. When another
    /// writer gets in first, it folds again and decides again. Returns the state after the fact.
    ///
    /// With `position`, any fact of any submission after that one gives [`LogError::Contended`].
    pub async fn append_as(
        &self,
        actor: &str,
        id: &SubmissionId,
        position: Option<Sequence>,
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
            let expected = Expected { on_subject: history.last, in_stream: position };
            match self.facts.append_if(subject(&service), expected, encode_fact(&fact)).await {
                Ok(Some(sequence)) => return self.announce(&before, sequence, fact).await,
                Ok(None) if position.is_some() => break,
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

    /// Every fact up to this one has been acknowledged by the queue of this name, if there is one.
    pub async fn acknowledged_by(&self, queue: &str) -> Option<Sequence> {
        Some(self.facts.handle.consumer_info(queue).await.ok()?.ack_floor.stream_sequence)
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

/// `None` for junk.
pub(crate) fn read_fact(
    service: &ServiceName,
    message: &StreamMessage,
) -> Result<Option<Fact>, LogError> {
    match decode_fact(&message.payload) {
        Ok(fact) => Ok(Some(fact)),
        Err(DecodeError::Junk) => {
            tracing::warn!(%service, message.sequence, "skipped junk in the log");
            Ok(None)
        }
        Err(cause @ DecodeError::Newer(_)) => {
            Err(LogError::Parked { service: service.clone(), cause })
        }
    }
}

pub(crate) fn service_of(subject: &str) -> Option<ServiceName> {
    ServiceName::parse(subject.strip_prefix("facts.")?)
}

fn new_fact_id() -> FactId {
    FactId(uuid::Uuid::new_v4().simple().to_string())
}

//! The facts of every experiment, one subject each, and their fold.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_nats::jetstream::{message::StreamMessage, stream::Config};
use jiff::Timestamp;
use prost::Message;
use tiltyard_domain::{
    event::Sequence,
    experiment::{Phase, Step},
    id::{Developer, ExperimentId},
};
use tiltyard_wire::{
    from_proto_time,
    internal::{Design, ExperimentFact, Findings, Lineup, experiment_fact::Step as Fact},
    to_proto_time,
};
use tokio::sync::Mutex;

use crate::{
    Bus, Queue, Unavailable,
    bus::kept_for_ever,
    projection::{Fold, Projection},
    stream::{Expected, Stream},
};

const ROOT: &str = "experiments";

#[derive(Debug, Clone)]
pub struct Experiment {
    pub id: ExperimentId,
    pub developer: Developer,
    pub created_at: Timestamp,
    pub design: Design,
    pub phase: Phase,
    /// The fact that began the phase. Only a delivery of that fact may lead to a run.
    pub trigger: Sequence,
    pub starts: u32,
    /// Empty before its first start.
    pub lineup: Lineup,
    /// These two are of the latest run.
    pub findings: Option<Findings>,
    pub failure_code: Option<String>,
}

#[derive(Default)]
pub struct Experiments(pub BTreeMap<ExperimentId, Experiment>);

impl Experiment {
    /// `None` when the fact cannot follow.
    fn after(mut self, sequence: Sequence, fact: Fact) -> Option<Self> {
        let step = match fact {
            Fact::Created(_) => return None,
            Fact::Started(lineup) => {
                (self.lineup, self.findings, self.failure_code) = (lineup, None, None);
                self.starts += 1;
                Step::Start
            }
            Fact::Concluded(findings) => {
                self.findings = Some(findings);
                Step::Conclude
            }
            Fact::Failed(code) => {
                self.failure_code = Some(code);
                Step::Fail
            }
            Fact::ErasureRequested(_) => Step::RequestErasure,
            Fact::Erased(_) => Step::Erase,
        };
        Some(Self { phase: self.phase.after(step)?, trigger: sequence, ..self })
    }
}

impl Experiments {
    /// What the fact makes of its experiment. `None` when it cannot follow.
    fn after(&self, id: &ExperimentId, at: Sequence, fact: ExperimentFact) -> Option<Experiment> {
        match (self.0.get(id), fact.step?) {
            (Some(known), step) => known.clone().after(at, step),
            (None, Fact::Created(design)) => Some(Experiment {
                id: id.clone(),
                developer: design.developer_uid.parse().ok()?,
                created_at: from_proto_time(fact.time)?,
                design,
                phase: Phase::Created,
                trigger: at,
                starts: 0,
                lineup: Lineup::default(),
                findings: None,
                failure_code: None,
            }),
            (None, _) => None,
        }
    }
}

impl Fold for Experiments {
    fn apply(&mut self, message: &StreamMessage) {
        let id = message.subject.rsplit('.').next().and_then(|id| id.parse().ok());
        let fact = id.zip(ExperimentFact::decode(&*message.payload).ok());
        if let Some(after) = fact.and_then(|(id, fact)| self.after(&id, message.sequence, fact)) {
            self.0.insert(after.id.clone(), after);
        }
    }
}

#[derive(Clone)]
pub struct ExperimentLog {
    pub(crate) stream: Stream,
    fold: Arc<Mutex<Projection<Experiments>>>,
}

impl ExperimentLog {
    pub async fn open(bus: &Bus) -> Result<Self, Unavailable> {
        let config = Config { republish: Stream::announcing(ROOT), ..kept_for_ever("EXPERIMENTS") };
        let stream = bus.streams.open(&["experiments.>"], config).await?;
        Ok(Self { stream, fold: Arc::default() })
    }

    /// `look` sees every fact that was stored before this call.
    pub async fn read<T>(&self, look: impl FnOnce(&Experiments) -> T) -> Result<T, Unavailable> {
        let mut fold = self.fold.lock().await;
        fold.catch_up(&self.stream).await?;
        Ok(look(&fold.state))
    }

    pub async fn get(&self, id: &ExperimentId) -> Result<Option<Experiment>, Unavailable> {
        self.read(|all| all.0.get(id).cloned()).await
    }

    /// Appends what `decide` makes of all experiments, on the condition that none has changed since.
    /// Returns the experiment after that fact; `None` if there was none, or it cannot follow.
    pub async fn append(
        &self,
        actor: &str,
        id: &ExperimentId,
        decide: impl Fn(&Experiments) -> Option<Fact>,
    ) -> Result<Option<Experiment>, Unavailable> {
        let mut fold = self.fold.lock().await;
        // Each conflict means that another fact was stored.
        loop {
            fold.catch_up(&self.stream).await?;
            let (time, step) = (Some(to_proto_time(Timestamp::now())), decide(&fold.state));
            let fact = ExperimentFact { time, actor: actor.to_owned(), step };
            let payload = fact.encode_to_vec();
            let Some(after) = fold.state.after(id, 0, fact) else { return Ok(None) };
            let on_subject = self.stream.last(&subject(id)).await?.map_or(0, |last| last.sequence);
            let expected = Expected { on_subject, in_stream: Some(fold.cursor.position) };
            if let Some(trigger) = self.stream.append_if(subject(id), expected, payload).await? {
                return Ok(Some(Experiment { trigger, ..after }));
            }
        }
    }

    /// Returns once a later fact has ended the phase that `experiment` is in.
    pub async fn until_superseded(&self, experiment: &Experiment) -> Result<(), Unavailable> {
        let mut news = self.stream.notifications(&subject(&experiment.id)).await?;
        while self.get(&experiment.id).await?.is_some_and(|now| now.trigger == experiment.trigger) {
            news.wait().await;
        }
        Ok(())
    }

    /// Delivers every fact to one of the scorers.
    pub async fn queue(&self, lease: Duration) -> Result<Queue, Unavailable> {
        Queue::open(self.stream.clone(), "scorer", lease, None).await
    }
}

fn subject(id: &ExperimentId) -> String {
    format!("{ROOT}.{id}")
}

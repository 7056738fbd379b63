//! How far each running experiment has come. Only the latest word is kept, and not for long.

use std::time::Duration;

use async_nats::jetstream::stream::Config;
use prost::Message;
use tiltyard_domain::id::ExperimentId;
use tiltyard_wire::internal::ExperimentProgress;

use super::Experiment;
use crate::{Bus, Unavailable, stream::Stream};

#[derive(Clone)]
pub struct ProgressBoard(Stream);

impl ProgressBoard {
    pub async fn open(bus: &Bus) -> Result<Self, Unavailable> {
        let config = Config {
            name: "STANDINGS".to_owned(),
            max_messages_per_subject: 1,
            max_age: Duration::from_hours(24),
            ..Config::default()
        };
        bus.streams.open(&["standings.>"], config).await.map(Self)
    }

    pub async fn put(
        &self,
        id: &ExperimentId,
        now: &ExperimentProgress,
    ) -> Result<(), Unavailable> {
        self.0.append(subject(id), now.encode_to_vec()).await
    }

    /// Of its present run.
    pub async fn of(&self, of: &Experiment) -> Result<Option<ExperimentProgress>, Unavailable> {
        let latest = self.0.last(&subject(&of.id)).await?;
        let latest = latest.and_then(|latest| ExperimentProgress::decode(latest.payload).ok());
        Ok(latest.filter(|progress| progress.trigger == of.trigger))
    }
}

fn subject(id: &ExperimentId) -> String {
    format!("standings.{id}")
}

//! The conversations behind a model's scores. Each is stored as it ends, so none is held twice.

use std::collections::BTreeMap;

use prost::Message;
use tiltyard_domain::id::ServiceName;
use tiltyard_wire::status::Conversation;

use crate::{
    Bus, Unavailable,
    bus::kept_for_ever,
    stream::{Expected, Stream},
};

#[derive(Clone)]
pub struct Samples(pub(crate) Stream);

impl Samples {
    pub async fn open(bus: &Bus) -> Result<Self, Unavailable> {
        bus.streams.open(&["samples.>"], kept_for_ever("SAMPLES")).await.map(Self)
    }

    /// It replaces any conversation of that run with the same number.
    pub async fn put(
        &self,
        service: &ServiceName,
        run: &str,
        conversation: &Conversation,
    ) -> Result<(), Unavailable> {
        let subject = subject(service, run);
        // Each conflict means that another of a run's few conversations was stored.
        loop {
            let last = self.0.last(&subject).await?.map_or(0, |last| last.sequence);
            let stored = self.0.append_if(
                subject.clone(),
                Expected::after(last),
                conversation.encode_to_vec(),
            );
            if stored.await?.is_some() {
                return Ok(());
            }
        }
    }

    /// By number.
    pub async fn of(
        &self,
        service: &ServiceName,
        run: &str,
    ) -> Result<BTreeMap<u32, Conversation>, Unavailable> {
        let messages = self.0.chain(&subject(service, run)).await?;
        let conversations =
            messages.into_iter().filter_map(|one| Conversation::decode(one.payload).ok());
        Ok(conversations.map(|conversation| (conversation.number, conversation)).collect())
    }
}

fn subject(service: &ServiceName, run: &str) -> String {
    format!("samples.{service}.run-{run}")
}

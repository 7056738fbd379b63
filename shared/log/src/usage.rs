//! The tokens that each endpoint has used. Every entry has the totals up to it, so the latest says all.

use prost::Message;
use tiltyard_domain::{event::Sequence, id::ServiceName};
use tiltyard_wire::status::Usage;

use crate::{
    Bus, Unavailable,
    bus::kept_for_ever,
    stream::{Expected, Stream},
};

#[derive(Clone)]
pub struct UsageLog(pub(crate) Stream);

impl UsageLog {
    pub async fn open(bus: &Bus) -> Result<Self, Unavailable> {
        bus.streams.open(&["usage.>"], kept_for_ever("USAGE")).await.map(Self)
    }

    pub async fn add(&self, service: &ServiceName, more: Usage) -> Result<(), Unavailable> {
        // Each conflict means that another request has been counted.
        loop {
            let (previous, so_far) = self.latest(service).await?;
            let total = Usage {
                requests: so_far.requests + more.requests,
                prompt_tokens: so_far.prompt_tokens.saturating_add(more.prompt_tokens),
                completion_tokens: so_far.completion_tokens.saturating_add(more.completion_tokens),
                uncounted_requests: so_far.uncounted_requests + more.uncounted_requests,
            };
            let stored = self.0.append_if(
                subject(service),
                Expected::after(previous),
                total.encode_to_vec(),
            );
            if stored.await?.is_some() {
                return Ok(());
            }
        }
    }

    pub async fn of(&self, service: &ServiceName) -> Result<Usage, Unavailable> {
        Ok(self.latest(service).await?.1)
    }

    async fn latest(&self, service: &ServiceName) -> Result<(Sequence, Usage), Unavailable> {
        let latest = self.0.last(&subject(service)).await?;
        Ok(latest
            .map(|it| (it.sequence, Usage::decode(it.payload).unwrap_or_default()))
            .unwrap_or_default())
    }
}

pub(crate) fn subject(service: &ServiceName) -> String {
    format!("usage.{service}")
}

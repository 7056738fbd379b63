//! A durable consumer that the copies of one service share.

use std::{convert::Infallible, time::Duration};

use async_nats::jetstream::{
    self, AckKind,
    consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull},
};
use futures_util::{StreamExt, stream};
use tiltyard_domain::{
    event::{Sequence, Stage},
    id::ServiceName,
};
use tiltyard_host::telemetry::TraceParent;
use tiltyard_wire::decode_fact;
use tokio_util::sync::CancellationToken;

use crate::{
    Catalog, LogError, Unavailable,
    stream::{Stream, trace_of},
};

const PULL_EXPIRY: Duration = Duration::from_secs(5);
/// The wait before anything that NATS failed to do is tried again.
pub(crate) const OUTAGE_DELAY: Duration = Duration::from_secs(1);
/// High, because a message that waits for its retry keeps its place in this count.
const UNACKNOWLEDGED_MAX: i64 = 100_000;

pub struct Queue {
    source: Source,
    consumer: PullConsumer,
}

/// What it takes to make the consumer, or to make it again.
struct Source {
    stream: Stream,
    name: String,
    lease: Duration,
    /// For a queue of facts: the stages whose triggers it must not miss.
    work: Option<(Catalog, &'static [Stage])>,
}

impl Source {
    async fn consumer(&self) -> Result<PullConsumer, Unavailable> {
        let handle = &self.stream.handle;
        let mut start = None;
        if let Ok(existing) = handle.consumer_info(&self.name).await {
            // After a power cut the log can be behind its reader, who would skip what comes next.
            if existing.delivered.stream_sequence > self.stream.last_sequence().await? {
                handle.delete_consumer(&self.name).await.map_err(Unavailable::new)?;
            } else {
                start = Some(existing.config.deliver_policy);
            }
        }
        let deliver_policy = match (start, &self.work) {
            (Some(start), _) => start,
            (None, None) => DeliverPolicy::All,
            (None, Some((catalog, stages))) => {
                let start_sequence = catalog.read(|roster| roster.oldest_trigger(stages)).await?;
                DeliverPolicy::ByStartSequence { start_sequence }
            }
        };
        // `backoff` stays unset because it would replace `ack_wait`, and `max_deliver` because
        // attempts are counted in the log.
        let config = pull::Config {
            durable_name: Some(self.name.clone()),
            deliver_policy,
            ack_policy: AckPolicy::Explicit,
            ack_wait: self.lease,
            max_deliver: -1,
            max_ack_pending: UNACKNOWLEDGED_MAX,
            ..pull::Config::default()
        };
        match handle.create_consumer(config).await {
            Ok(consumer) => Ok(consumer),
            // Another copy of the service has just made it, from another start.
            Err(error) => {
                handle.get_consumer(&self.name).await.map_err(|_| Unavailable::new(error))
            }
        }
    }
}

impl Queue {
    /// A message goes to another reader once its holder has been silent for `lease`.
    pub(crate) async fn open(
        stream: Stream,
        name: &str,
        lease: Duration,
        work: Option<(Catalog, &'static [Stage])>,
    ) -> Result<Self, Unavailable> {
        let source = Source { stream, name: name.to_owned(), lease, work };
        // In a cluster, the server that makes consumers may not have heard of a new stream yet.
        Ok(Self { consumer: source.stream.ask(|| source.consumer()).await?, source })
    }

    /// Handles messages one at a time, for ever. One whose handling fails comes back shortly.
    pub async fn serve(
        &self,
        handle: impl AsyncFn(&Delivery) -> Result<(), LogError>,
    ) -> Infallible {
        loop {
            let delivery = self.next().await;
            match handle(&delivery).await {
                Ok(()) => delivery.acknowledge().await,
                Err(error) => {
                    tracing::warn!("{error}");
                    delivery.come_back_after(OUTAGE_DELAY).await;
                }
            }
        }
    }

    /// As [`Self::serve`], for work that takes long: messages are handled at once, and their leases
    /// renewed. On `shutdown` they are given back.
    pub async fn serve_at_length(
        &self,
        shutdown: &CancellationToken,
        handle: impl AsyncFn(&Delivery) -> Result<(), Unavailable>,
    ) {
        const RENEWALS_PER_LEASE: u32 = 3;
        let hold = async |delivery: Delivery| {
            let renew = async {
                loop {
                    tokio::time::sleep(self.source.lease / RENEWALS_PER_LEASE).await;
                    delivery.renew_lease().await;
                }
            };
            let is_done = tokio::select! {
                result = handle(&delivery) => result.inspect_err(|error| tracing::warn!("{error}")).is_ok(),
                () = shutdown.cancelled() => false,
                never = renew => never,
            };
            match is_done {
                true => delivery.acknowledge().await,
                false => delivery.come_back_after(OUTAGE_DELAY).await,
            }
        };
        let deliveries = stream::unfold((), async |()| Some((self.next().await, ())));
        deliveries.take_until(shutdown.cancelled()).for_each_concurrent(None, hold).await;
    }

    /// Removes a message for good, leaving no trace of it on the server's disk.
    pub async fn erase(&self, delivery: &Delivery) -> Result<(), Unavailable> {
        self.source.stream.erase(delivery.sequence).await
    }

    /// Waits for one message, through any outage. Nothing is fetched ahead, since the lease on
    /// such a message would run before anyone had started on it.
    pub(crate) async fn next(&self) -> Delivery {
        loop {
            match self.pull().await {
                Ok(Some(delivery)) => return delivery,
                Ok(None) => {}
                Err(error) => {
                    tracing::warn!(%error, "cannot read the queue");
                    tokio::time::sleep(OUTAGE_DELAY).await;
                }
            }
            // Silence is also how a consumer that is gone, or ahead of its stream, shows itself.
            self.source.consumer().await.ok();
        }
    }

    async fn pull(&self) -> Result<Option<Delivery>, async_nats::Error> {
        let mut batch =
            self.consumer.batch().max_messages(1).expires(PULL_EXPIRY).messages().await?;
        let Some(message) = batch.next().await.transpose()? else { return Ok(None) };
        let info = message.info()?;
        let (sequence, stored_nanos) =
            (info.stream_sequence, info.published.unix_timestamp_nanos());
        Ok(Some(Delivery { sequence, stored_nanos, message }))
    }
}

/// One that is dropped comes back when its lease runs out.
pub struct Delivery {
    pub sequence: Sequence,
    stored_nanos: i128,
    message: jetstream::Message,
}

impl Delivery {
    /// The subject's last token: a developer's or a service's name.
    pub fn topic(&self) -> &str {
        self.message.subject.rsplit('.').next().unwrap_or_default()
    }

    /// For a fact: its service, unless it is plain without a fold that nobody need act on it.
    pub fn service_concerned(&self) -> Option<ServiceName> {
        let is_routine =
            decode_fact(self.payload()).is_ok_and(|fact| fact.event.is_within_attempt());
        ServiceName::parse(self.topic()).filter(|_| !is_routine)
    }

    pub fn subject(&self) -> &str {
        &self.message.subject
    }

    pub fn trace(&self) -> Option<TraceParent> {
        trace_of(self.message.headers.as_ref()?)
    }

    pub fn payload(&self) -> &[u8] {
        &self.message.payload
    }

    /// The same for every delivery of one message, and for no other message.
    pub fn identity(&self) -> String {
        format!("{}-{}", self.sequence, self.stored_nanos)
    }

    pub(crate) async fn acknowledge(self) {
        self.answer(AckKind::Ack).await;
    }

    pub(crate) async fn come_back_after(self, delay: Duration) {
        self.answer(AckKind::Nak(Some(delay))).await;
    }

    pub(crate) async fn renew_lease(&self) {
        self.answer(AckKind::Progress).await;
    }

    /// A lost answer only causes another delivery, which every reader tolerates.
    async fn answer(&self, kind: AckKind) {
        if let Err(error) = self.message.ack_with(kind).await {
            tracing::warn!(%error, "cannot answer a delivery");
        }
    }
}

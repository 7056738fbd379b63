//! Reads a stream from one sequence to another.

use std::time::Duration;

use async_nats::jetstream::{
    consumer::{AckPolicy, DeliverPolicy, pull},
    message::StreamMessage,
};
use futures_util::{Stream as AsyncStream, StreamExt, TryFutureExt};
use tiltyard_domain::event::Sequence;

use super::{Stream, Unavailable};
use crate::damage::Damage;

/// Up to this many messages are asked for one by one, which is cheaper than a consumer.
const FEW_MESSAGES: u64 = 64;
const SILENCE_LIMIT: Duration = Duration::from_secs(3);
const ABANDONED_AFTER: Duration = Duration::from_secs(30);

impl Stream {
    /// The messages after `after` and up to `last`, of a stream from which none is ever deleted.
    pub(crate) fn scan(
        &self,
        after: Sequence,
        last: Sequence,
    ) -> impl AsyncStream<Item = Result<StreamMessage, Unavailable>> {
        let lost = |sequence| Unavailable(Damage::at(self.name(), sequence).with_remedy());
        async_stream::try_stream! {
            let mut next = after + 1;
            for await message in self.remaining(after, last) {
                let message = message?;
                if message.sequence != next {
                    break;
                }
                next += 1;
                yield message;
            }
            if next <= last {
                Err(lost(next))?;
            }
        }
    }

    /// Those of them that the server can still read.
    ///
    /// A consumer is quick, but it can stall or lose a delivery. So a message counts as absent only
    /// if the server says so when it is asked for that one.
    pub(crate) fn remaining(
        &self,
        after: Sequence,
        last: Sequence,
    ) -> impl AsyncStream<Item = Result<StreamMessage, Unavailable>> {
        async_stream::try_stream! {
            let mut next = after + 1;
            while next <= last {
                let found = self.at(next).await?;
                next += 1;
                let Some(found) = found else { continue };
                yield found;
                if last.saturating_sub(next) < FEW_MESSAGES {
                    continue;
                }
                for await pulled in self.pull(next, last) {
                    let pulled = pulled?;
                    for passed_over in next..pulled.sequence {
                        if let Some(found) = self.at(passed_over).await? {
                            yield found;
                        }
                    }
                    if pulled.sequence >= next {
                        next = pulled.sequence + 1;
                        yield pulled;
                    }
                }
            }
        }
    }

    /// It may end early.
    fn pull(
        &self,
        start_sequence: Sequence,
        last: Sequence,
    ) -> impl AsyncStream<Item = Result<StreamMessage, Unavailable>> {
        let config = pull::Config {
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence },
            ack_policy: AckPolicy::None,
            memory_storage: true,
            inactive_threshold: ABANDONED_AFTER,
            ..pull::Config::default()
        };
        async_stream::try_stream! {
            let create = || self.handle.create_consumer(config.clone()).map_err(Unavailable::new);
            let consumer = self.retry_window.with(create).await?;
            let messages = consumer.stream().max_messages_per_batch(self.scan_batch).messages().await;
            let mut messages = messages.map_err(Unavailable::new)?;
            while let Ok(Some(Ok(message))) = tokio::time::timeout(SILENCE_LIMIT, messages.next()).await {
                let Some(info) = message.info().ok().filter(|info| info.stream_sequence <= last) else {
                    break;
                };
                let (sequence, time) = (info.stream_sequence, info.published);
                let is_final = sequence == last || info.pending == 0;
                let async_nats::Message { subject, headers, payload, .. } = message.message;
                yield StreamMessage { subject, sequence, headers: headers.unwrap_or_default(), payload, time };
                if is_final {
                    break;
                }
            }
            self.handle.delete_consumer(&consumer.cached_info().name).await.ok();
        }
    }
}

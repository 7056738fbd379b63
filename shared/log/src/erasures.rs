//! Erases people's text from the streams that are otherwise kept for ever.

use std::pin::pin;

use async_nats::jetstream::message::StreamMessage;
use futures_util::TryStreamExt;
use prost::Message;
use strum::VariantArray;
use tiltyard_domain::event::Sequence;
use tiltyard_wire::internal::Erasure;

use crate::{Bus, Unavailable, bus::kept_for_ever, kept::Kept, stream::Stream};

/// Well within one message of NATS.
const SEQUENCES_PER_FACT: usize = 50_000;

/// Says who erased what, which tells an erasure from damage.
#[derive(Clone)]
pub struct Erasures(pub(crate) Stream);

impl Erasures {
    pub async fn open(bus: &Bus) -> Result<Self, Unavailable> {
        bus.streams.open(&["erasures.>"], kept_for_ever("ERASURES")).await.map(Self)
    }

    /// Erases the messages that are `chosen`, and returns them. `order` says for whom, and by whom.
    pub(crate) async fn erase<T>(
        &self,
        stream: &Stream,
        order: &Erasure,
        chosen: impl Fn(&StreamMessage) -> Option<T>,
    ) -> Result<Vec<T>, Unavailable> {
        let (state, mut sequences, mut found) = (stream.state().await?, Vec::new(), Vec::new());
        let before_first = state.first_sequence.saturating_sub(1);
        let mut messages = pin!(stream.remaining(before_first, state.last_sequence));
        while let Some(message) = messages.try_next().await? {
            if let Some(one) = chosen(&message) {
                sequences.push(message.sequence);
                found.push(one);
            }
        }
        self.erase_these(stream, order, &sequences).await.map(|()| found)
    }

    /// `sequences` are in order.
    pub(crate) async fn erase_these(
        &self,
        stream: &Stream,
        order: &Erasure,
        sequences: &[Sequence],
    ) -> Result<(), Unavailable> {
        // After a crash, nats-server can misjudge where a stream ends whose last message is erased.
        if sequences.last() == Some(&stream.last_sequence().await?)
            && let Some(kept) = Kept::VARIANTS.iter().find(|kept| kept.to_string() == stream.name())
        {
            stream.append(kept.placeholder_subject(), Vec::new()).await.ok();
        }
        for sequences in sequences.chunks(SEQUENCES_PER_FACT) {
            let (name, sequences) = (stream.name().to_owned(), sequences.to_vec());
            let fact = Erasure { stream: name, sequences, ..order.clone() };
            self.0.append("erasures.made".to_owned(), fact.encode_to_vec()).await?;
            for sequence in fact.sequences {
                stream.erase(sequence).await?;
            }
        }
        Ok(())
    }
}

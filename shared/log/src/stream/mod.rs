//! The few JetStream operations that everything else is built from.

mod open;
mod quorum;
mod retry_window;
mod scan;

use std::time::Duration;

use async_nats::{
    Client, HeaderMap, Subscriber,
    header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE,
    jetstream::{
        self, ErrorCode,
        context::{PublishAckFuture, PublishError, PublishErrorKind},
        message::{PublishMessage, StreamMessage},
        publish::PublishAck,
        stream::{RawMessageError, RawMessageErrorKind, Republish, State},
    },
};
use futures_util::{Stream as AsyncStream, StreamExt, TryStreamExt, future::BoxFuture};
use tiltyard_domain::{event::Sequence, failure::Failure, text::with_sources};

pub(crate) use self::open::Streams;
use tiltyard_host::telemetry::TraceParent;

use self::{quorum::Quorum, retry_window::RetryWindow};

/// Notifications can be lost, so a reader looks again after this long without one.
const RECHECK: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(String);

impl Unavailable {
    pub(crate) fn new(error: impl Into<async_nats::Error>) -> Self {
        Self(format!("NATS is unavailable: {}", with_sources(&*error.into())))
    }
}

/// What must still hold for an append to be stored.
#[derive(Clone, Copy)]
pub(crate) struct Expected {
    /// The latest sequence on the subject; 0 for none.
    pub(crate) on_subject: Sequence,
    /// The latest sequence of the whole stream, for a decision that rests on other subjects.
    pub(crate) in_stream: Option<Sequence>,
}

impl Expected {
    pub(crate) fn after(on_subject: Sequence) -> Self {
        Self { on_subject, in_stream: None }
    }
}

impl From<Unavailable> for Failure {
    fn from(error: Unavailable) -> Self {
        crate::LogError::from(error).into()
    }
}

#[derive(Clone)]
pub(crate) struct Stream {
    client: Client,
    context: jetstream::Context,
    pub(crate) handle: jetstream::stream::Stream,
    /// How many messages a scan reads ahead.
    scan_batch: usize,
    retry_window: RetryWindow,
    /// On a cluster.
    quorum: Option<Quorum>,
}

impl Stream {
    /// For a stream of large messages.
    pub(crate) fn scanned_by(self, scan_batch: usize) -> Self {
        Self { scan_batch, ..self }
    }

    /// Makes a stream announce each message once it is stored, which [`Self::notifications`] needs.
    /// A plain subscriber would hear of the message before it could be read back.
    pub(crate) fn announcing(root: &str) -> Option<Republish> {
        Some(Republish {
            source: format!("{root}.>"),
            destination: format!("stored.{root}.>"),
            headers_only: true,
        })
    }

    /// For a request that the leader answers. No replica is asked, since it can be behind.
    pub(crate) async fn ask<T, F: Future<Output = Result<T, Unavailable>>>(
        &self,
        request: impl Fn() -> F,
    ) -> Result<T, Unavailable> {
        let confirmed = || async {
            if let Some(quorum) = &self.quorum {
                quorum.confirm(&self.context).await?;
            }
            request().await
        };
        self.retry_window.with(confirmed).await
    }

    pub(crate) async fn next(
        &self,
        subject: &str,
        after: Sequence,
    ) -> Result<Option<StreamMessage>, Unavailable> {
        let start = after.saturating_add(1);
        self.ask(|| async {
            found(self.handle.get_first_raw_message_by_subject(subject, start).await)
        })
        .await
    }

    pub(crate) async fn last(&self, subject: &str) -> Result<Option<StreamMessage>, Unavailable> {
        self.ask(|| async {
            found(self.handle.raw_message_builder().last_by_subject(subject).send().await)
        })
        .await
    }

    pub(crate) async fn at(
        &self,
        sequence: Sequence,
    ) -> Result<Option<StreamMessage>, Unavailable> {
        self.ask(|| async { found(self.handle.get_raw_message(sequence).await) }).await
    }

    /// Whether the stream still has what a reader last saw, which at sequence 0 is nothing.
    pub(crate) async fn has(
        &self,
        sequence: Sequence,
        payload: &[u8],
    ) -> Result<bool, Unavailable> {
        Ok(sequence == 0
            || self.at(sequence).await?.is_some_and(|message| message.payload == payload))
    }

    /// Every message of a subject that is written with [`Self::append_if`], oldest first.
    ///
    /// Each names the one before it, so they are read from the newest back. Reading forwards makes
    /// the server search the whole stream, at a cost that grows with everyone else's messages.
    pub(crate) async fn chain(&self, subject: &str) -> Result<Vec<StreamMessage>, Unavailable> {
        let mut messages = Vec::from_iter(self.last(subject).await?);
        while let Some(later) = messages.last() {
            let link = later.headers.get(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE);
            let earlier = match link.and_then(|link| link.as_str().parse().ok()) {
                Some(0) => break,
                Some(sequence) if sequence < later.sequence => self.at(sequence).await?,
                _ => None,
            };
            match earlier.filter(|earlier| earlier.subject == later.subject) {
                Some(earlier) => messages.push(earlier),
                // Something else wrote that one.
                None => return self.read(subject.to_owned(), 0, false).try_collect().await,
            }
        }
        messages.reverse();
        Ok(messages)
    }

    /// Sends without waiting for the answer, so that many can be under way. They keep their order.
    pub(crate) async fn send(
        &self,
        subject: String,
        headers: HeaderMap,
        payload: Vec<u8>,
    ) -> Result<PublishAckFuture, Unavailable> {
        self.context
            .publish_with_headers(subject, headers, payload.into())
            .await
            .map_err(Unavailable::new)
    }

    /// Also overwrites the message's bytes on the server's disk.
    pub(crate) async fn erase(&self, sequence: Sequence) -> Result<(), Unavailable> {
        match self.handle.delete_message(sequence).await {
            Err(error) if self.at(sequence).await?.is_some() => Err(Unavailable::new(error)),
            _ => Ok(()),
        }
    }

    pub(crate) async fn append(
        &self,
        subject: String,
        payload: Vec<u8>,
    ) -> Result<(), Unavailable> {
        let message = PublishMessage::build().payload(payload.into());
        self.publish(subject, message).await?.map(drop).map_err(Unavailable::new)
    }

    /// Returns `None`, and stores nothing, if what was expected no longer holds.
    /// After an error the message may or may not be stored.
    pub(crate) fn append_if(
        &self,
        subject: String,
        expected: Expected,
        payload: Vec<u8>,
    ) -> BoxFuture<'_, Result<Option<Sequence>, Unavailable>> {
        Box::pin(async move {
            let mut message = PublishMessage::build()
                .payload(payload.into())
                .expected_last_subject_sequence(expected.on_subject);
            if let Some(last) = expected.in_stream {
                message = message.expected_last_sequence(last);
            }
            if let Some(TraceParent(parent)) = TraceParent::current() {
                message = message.header(TraceParent::HEADER, parent);
            }
            match self.publish(subject, message).await? {
                Ok(ack) => Ok(Some(ack.sequence)),
                Err(error) if is_conflict(&error) => Ok(None),
                Err(error) => Err(Unavailable::new(error)),
            }
        })
    }

    /// Sends again only what no stream has heard, so nothing is stored twice.
    async fn publish(
        &self,
        subject: String,
        message: PublishMessage,
    ) -> Result<Result<PublishAck, PublishError>, Unavailable> {
        self.retry_window
            .with(|| async {
                let sent = self.context.send_publish(subject.clone(), message.clone()).await;
                match async { sent?.await }.await {
                    Err(error) if error.kind() == PublishErrorKind::StreamNotFound => {
                        Err(Unavailable::new(error))
                    }
                    answer => Ok(answer),
                }
            })
            .await
    }

    pub(crate) fn name(&self) -> &str {
        &self.handle.cached_info().config.name
    }

    pub(crate) async fn state(&self) -> Result<State, Unavailable> {
        let ask = || async { self.handle.get_info().await.map_err(Unavailable::new) };
        Ok(self.ask(ask).await?.state)
    }

    pub(crate) async fn last_sequence(&self) -> Result<Sequence, Unavailable> {
        Ok(self.state().await?.last_sequence)
    }

    pub(crate) async fn notifications(&self, subject: &str) -> Result<Notifications, Unavailable> {
        self.client
            .subscribe(format!("stored.{subject}"))
            .await
            .map(Notifications)
            .map_err(Unavailable::new)
    }

    /// The messages after a sequence, and with `follow` all later ones too.
    pub(crate) fn read(
        &self,
        subject: String,
        mut after: Sequence,
        follow: bool,
    ) -> impl AsyncStream<Item = Result<StreamMessage, Unavailable>> + use<> {
        let stream = self.clone();
        async_stream::try_stream! {
            let mut news = if follow { Some(stream.notifications(&subject).await?) } else { None };
            loop {
                while let Some(message) = stream.next(&subject, after).await? {
                    after = message.sequence;
                    yield message;
                }
                match &mut news {
                    Some(news) => news.wait().await,
                    None => break,
                }
            }
        }
    }
}

fn is_conflict(error: &PublishError) -> bool {
    /// What a replicated stream answers while another append to the subject is under way.
    const CONFLICT_IN_FLIGHT: ErrorCode = ErrorCode(10164);
    let answer =
        std::error::Error::source(error).and_then(|it| it.downcast_ref::<jetstream::Error>());
    error.kind() == PublishErrorKind::WrongLastSequence
        || answer.is_some_and(|answer| answer.error_code() == CONFLICT_IN_FLIGHT)
}

fn found(
    result: Result<StreamMessage, RawMessageError>,
) -> Result<Option<StreamMessage>, Unavailable> {
    match result {
        Ok(message) => Ok(Some(message)),
        Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
        Err(error) => Err(Unavailable::new(error)),
    }
}

pub(crate) fn trace_of(headers: &HeaderMap) -> Option<TraceParent> {
    headers.get(TraceParent::HEADER).map(|parent| TraceParent(parent.to_string()))
}

pub(crate) struct Notifications(Subscriber);

impl Notifications {
    /// Returns when something new may have been stored.
    pub(crate) async fn wait(&mut self) {
        tokio::select! {
            Some(_) = self.0.next() => {}
            () = tokio::time::sleep(RECHECK) => {}
        }
    }
}

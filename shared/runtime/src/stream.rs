//! The few JetStream operations that everything else is built from. All work on nats-server 2.9.10.

use std::time::Duration;

use async_nats::{
    Client, Subscriber,
    jetstream::{
        self,
        context::PublishErrorKind,
        message::{PublishMessage, StreamMessage},
        stream::{Config, RawMessageErrorKind, Republish},
    },
};
use futures_util::{Stream as AsyncStream, StreamExt, TryStreamExt};
use tiltyard_domain::{event::Sequence, failure::with_sources};

/// Notifications can be lost, so a reader looks again after this long without one.
const RECHECK: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
#[error("NATS is unavailable: {0}")]
pub struct Unavailable(String);

impl Unavailable {
    pub(crate) fn new(error: impl Into<async_nats::Error>) -> Self {
        Self(with_sources(&*error.into()))
    }
}

#[derive(Clone)]
pub(crate) struct Stream {
    client: Client,
    context: jetstream::Context,
    pub(crate) handle: jetstream::stream::Stream,
}

impl Stream {
    /// Opens the stream of `subjects`, creating it if need be.
    pub(crate) async fn open(
        client: &Client,
        subjects: &str,
        config: Config,
    ) -> Result<Self, Unavailable> {
        let context = jetstream::new(client.clone());
        let config = Config { subjects: vec![subjects.to_owned()], ..config };
        let handle = match context.get_or_create_stream(config.clone()).await {
            Ok(handle) => handle,
            // When two services create it at once, 2.9 tells the loser that its subjects are taken.
            Err(error) => {
                context.get_stream(config.name).await.map_err(|_| Unavailable::new(error))?
            }
        };
        Ok(Self { client: client.clone(), context, handle })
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

    /// Asks the leader, never a replica, so the answer is not stale.
    pub(crate) async fn next(
        &self,
        subject: &str,
        after: Sequence,
    ) -> Result<Option<StreamMessage>, Unavailable> {
        match self.handle.get_first_raw_message_by_subject(subject, after.saturating_add(1)).await {
            Ok(message) => Ok(Some(message)),
            Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
            Err(error) => Err(Unavailable::new(error)),
        }
    }

    pub(crate) async fn append(
        &self,
        subject: String,
        payload: Vec<u8>,
    ) -> Result<(), Unavailable> {
        let ack = self.context.publish(subject, payload.into()).await.map_err(Unavailable::new)?;
        ack.await.map(drop).map_err(Unavailable::new)
    }

    /// Appends only if `last` is still the subject's latest sequence; `None` if it is not.
    /// After an error the message may or may not be stored.
    pub(crate) async fn append_after(
        &self,
        subject: String,
        last: Sequence,
        payload: Vec<u8>,
    ) -> Result<Option<Sequence>, Unavailable> {
        let message =
            PublishMessage::build().payload(payload.into()).expected_last_subject_sequence(last);
        let ack = self.context.send_publish(subject, message).await.map_err(Unavailable::new)?;
        match ack.await {
            Ok(ack) => Ok(Some(ack.sequence)),
            Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => Ok(None),
            Err(error) => Err(Unavailable::new(error)),
        }
    }

    pub(crate) async fn subjects(&self, filter: &str) -> Result<Vec<String>, Unavailable> {
        let subjects = self.handle.info_with_subjects(filter).await.map_err(Unavailable::new)?;
        subjects.map_ok(|(subject, _)| subject).try_collect().await.map_err(Unavailable::new)
    }

    pub(crate) async fn last_sequence(&self) -> Result<Sequence, Unavailable> {
        Ok(self.handle.get_info().await.map_err(Unavailable::new)?.state.last_sequence)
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

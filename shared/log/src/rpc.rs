//! Requests and replies between services. Nothing of them is stored.

use std::{panic::AssertUnwindSafe, time::Duration};

use async_nats::{Client, Request, RequestErrorKind, Subscriber};
use futures_util::{FutureExt, StreamExt};
use prost::Message;
use tiltyard_domain::failure::{Failure, Fault};
use tiltyard_wire::{
    events::Failed,
    internal::{Answer, answer::Result as Answered},
};

use crate::{Bus, Unavailable};

/// The code of the failure when no service answers.
pub const NO_ANSWER: &str = "no_answer";
/// A little under what NATS takes by default.
const REPLY_MAX_BYTES: usize = 1_000_000;

/// A kind of question, named after the service that answers it.
#[derive(Debug, Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Topic {
    /// What would a submission of this spec be like?
    Mkmlizer,
    /// Where do the store and the services differ from the log?
    Deleter,
    /// What is this submission's InferenceService?
    Deployer,
    /// How does this judge score these replies?
    Scorer,
    /// Has the store anything under this name? The deleter answers for it.
    Store,
    /// Is this submission's inference service loaded yet? The deployer answers, and loads it.
    Loader,
    /// What are this spec's models just now? The mkmlizer answers, as it does the next two.
    Versions,
    /// What does this submission's export consist of?
    Exports,
    /// What is in this part of that file?
    Files,
}

impl Topic {
    fn answered_at_once(self) -> usize {
        // Its answers only wait, and all who wait for one service must hear at the same time.
        if matches!(self, Self::Loader) { 1024 } else { 8 }
    }

    /// For messages.
    fn answerer(self) -> Self {
        if matches!(self, Self::Versions | Self::Exports | Self::Files) {
            Self::Mkmlizer
        } else {
            self
        }
    }

    fn subject(self) -> String {
        format!("questions.{self}")
    }
}

pub struct RpcServer {
    topic: Topic,
    client: Client,
    subscriber: Subscriber,
}

impl Bus {
    pub async fn ask<A: Message + Default>(
        &self,
        topic: Topic,
        question: &impl Message,
        limit: Duration,
    ) -> Result<A, Failure> {
        let unanswered = |what: &str| {
            let remedy = "Try again; if that lasts, the operator should read that service's log";
            Failure::new(
                Fault::Passing,
                NO_ANSWER,
                format!("the {} {what}", topic.answerer()),
                remedy,
            )
        };
        let request = Request::new().payload(question.encode_to_vec().into()).timeout(Some(limit));
        let reply =
            self.client.send_request(topic.subject(), request).await.map_err(
                |error| match error.kind() {
                    RequestErrorKind::NoResponders => unanswered("is not running"),
                    RequestErrorKind::TimedOut => {
                        unanswered(&format!("did not answer within {}s", limit.as_secs()))
                    }
                    _ => Unavailable::new(error).into(),
                },
            )?;
        let answer = match Answer::decode(reply.payload).ok().and_then(|answer| answer.result) {
            Some(Answered::Reply(bytes)) => A::decode(&*bytes).ok().map(Ok),
            Some(Answered::Failed(failed)) => failed.read().map(|(failure, _)| Err(failure)),
            None => None,
        };
        answer.unwrap_or_else(|| Err(unanswered("gave an answer that cannot be read")))
    }
}

impl RpcServer {
    /// Each question goes to one of the services that have called this.
    pub async fn open(bus: &Bus, topic: Topic) -> Result<Self, Unavailable> {
        let subscriber = bus.client.queue_subscribe(topic.subject(), topic.to_string()).await;
        Ok(Self {
            topic,
            client: bus.client.clone(),
            subscriber: subscriber.map_err(Unavailable::new)?,
        })
    }

    /// Returns only if the connection is closed for good.
    pub async fn serve<Q: Message + Default, A: Message>(
        self,
        answer: impl AsyncFn(Q) -> Result<A, Failure>,
    ) -> anyhow::Result<()> {
        let Self { topic, client, subscriber } = self;
        let respond = async |message: async_nats::Message| {
            let (Some(asker), Ok(question)) = (message.reply, Q::decode(message.payload)) else {
                return;
            };
            let lost = |cause| {
                Failure::new(
                    Fault::Operator,
                    NO_ANSWER,
                    cause,
                    "The operator should read that service's log",
                )
            };
            // A question is a stranger's input, and the service has other people's work in hand.
            let answered = AssertUnwindSafe(answer(question)).catch_unwind().await;
            let answered =
                answered.unwrap_or_else(|_| Err(lost("answering met a bug"))).and_then(|reply| {
                    let fits = reply.encoded_len() <= REPLY_MAX_BYTES;
                    fits.then(|| reply.encode_to_vec())
                        .ok_or_else(|| lost("the answer is too large to send"))
                });
            let result = answered.map_or_else(
                |failure| Answered::Failed(Failed::new(failure, None)),
                Answered::Reply,
            );
            let payload = Answer { result: Some(result) }.encode_to_vec();
            if let Err(error) = client.publish(asker, payload.into()).await {
                tracing::warn!(%error, "cannot send an answer");
            }
        };
        subscriber.for_each_concurrent(topic.answered_at_once(), respond).await;
        anyhow::bail!("the connection to NATS was closed")
    }
}

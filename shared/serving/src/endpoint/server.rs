//! Sends requests to one endpoint: only so many at once, in its dialect, and each of them counted.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures_util::future::try_join_all;
use serde_json::Value;
use tiltyard_domain::{id::ServiceName, text::excerpt};
use tiltyard_log::UsageLog;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use super::{
    meter::Meter,
    request::{Dialect, Request},
};
use crate::{
    client::{Client, ClientError, Response},
    endpoint_error::EndpointError,
    openai::response::Completion,
};

pub(super) const ANSWER_MAX_BYTES: usize = 4 << 20;
/// Four requests at the largest `best_of`.
const WAITING_MAX: usize = 256;

/// What all of this process's calls to one model share.
pub(super) struct Server {
    pub(super) http: reqwest::Client,
    slots: Arc<Semaphore>,
    waiting: Semaphore,
    dialect: Mutex<Dialect>,
}

/// A server, as one submission calls it.
pub(super) struct Caller {
    pub(super) server: Arc<Server>,
    pub(super) client: Client,
    pub(super) usage: UsageLog,
    pub(super) account: ServiceName,
}

/// A request that the server has taken.
pub(super) struct Taken {
    pub(super) response: Response,
    pub(super) meter: Meter,
    pub(super) slot: OwnedSemaphorePermit,
}

impl Server {
    pub(super) fn new(http: reqwest::Client, slots: usize) -> Self {
        let (slots, waiting) = (Arc::new(Semaphore::new(slots)), Semaphore::new(WAITING_MAX));
        Self { http, slots, waiting, dialect: Mutex::default() }
    }

    fn dialect(&self) -> MutexGuard<'_, Dialect> {
        self.dialect.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn slot(&self, limit: Duration) -> Result<OwnedSemaphorePermit, EndpointError> {
        let _place = self.waiting.try_acquire().map_err(|_| EndpointError::Crowded)?;
        let slot = timeout(limit, Arc::clone(&self.slots).acquire_owned()).await;
        slot.ok().and_then(Result::ok).ok_or(EndpointError::Crowded)
    }
}

impl Caller {
    /// Asks again in another dialect for as long as that may help. There are only a few.
    pub(super) async fn send(
        &self,
        request: &Request,
        limit: Duration,
    ) -> Result<Taken, EndpointError> {
        let slot = self.server.slot(limit).await?;
        let mut dialect = *self.server.dialect();
        loop {
            let (meter, body) = (Meter::start(&self.usage, &self.account), request.body(dialect));
            let error = match self.client.chat_completion(&body, limit).await {
                Ok(response) => {
                    // Only now is it clear that the dialect was at fault, and not the chat.
                    self.server.dialect().merge(dialect);
                    return Ok(Taken { response, meter, slot });
                }
                Err(error @ ClientError::TimedOut(_)) => return Err(EndpointError::of(error)),
                Err(error) => EndpointError::of(error),
            };
            meter.waive();
            let EndpointError::Refused(refusal) = &error else { return Err(error) };
            dialect = request.avoiding(refusal, dialect).ok_or(error)?;
        }
    }

    /// The whole answer, which has at least one choice, and no choice without a message.
    pub(super) async fn read(&self, taken: Taken) -> Result<Value, EndpointError> {
        let Taken { response, mut meter, slot } = taken;
        let text = response.text(ANSWER_MAX_BYTES).await.map_err(EndpointError::of)?;
        drop(slot);
        let text = self.client.without_secrets(text);
        let answer: Value = text.parse().unwrap_or_default();
        meter.read(&answer);
        meter.finish().await;
        let is_whole = |choice: &Value| Completion::of_choice(choice).is_some();
        match answer["choices"].as_array() {
            Some(choices) if !choices.is_empty() && choices.iter().all(is_whole) => Ok(answer),
            _ => Err(EndpointError::Malformed(excerpt(&text))),
        }
    }

    /// Answers that have at least `count` choices between them. Many servers ignore or refuse `n`.
    pub(super) async fn answers(
        &self,
        request: &Request,
        count: usize,
        limit: Duration,
    ) -> Result<Vec<Value>, EndpointError> {
        let ask = async |request: Request| self.read(self.send(&request, limit).await?).await;
        let mut answers = Vec::new();
        if count > 1 && !self.server.dialect().omits_n {
            answers.push(ask(request.clone().with("n", count)).await?);
        }
        let given = answers.first().and_then(|it| it["choices"].as_array()).map_or(0, Vec::len);
        answers.extend(try_join_all((given..count).map(|it| ask(request.numbered(it)))).await?);
        Ok(answers)
    }
}

//! Times the replies of contenders that share a model, as if each had that model to itself.

use std::{
    cell::RefCell,
    collections::HashMap,
    time::{Duration, Instant},
};

use tiltyard_domain::chat::{ChatReply, ChatRequest};
use tiltyard_serving::{CallError, PromptScope, Route, waiting_out_rate_limits};

use crate::evaluation::REPLY_LIMIT;

/// For one chat, which they answer one at a time. Its prompt is still read only once, and the time
/// that this took counts for each of them.
pub(super) struct Stopwatch {
    scope: PromptScope,
    /// Whether there is more than one.
    is_shared: bool,
    /// How long each prompt took to read.
    reading: RefCell<HashMap<String, Duration>>,
}

impl Stopwatch {
    pub(super) fn new(contenders: usize) -> Self {
        Self { scope: PromptScope::fresh(), is_shared: contenders > 1, reading: RefCell::default() }
    }

    pub(super) async fn time(
        &self,
        route: Route,
        chat: &ChatRequest,
    ) -> Result<(ChatReply, Duration), CallError> {
        let route = route.within(&self.scope);
        let (reply, time) = timed(&route, chat).await?;
        if let Some(reading) = self.reading.borrow().get(&reply.model_input) {
            return Ok((reply, time + *reading));
        }
        if self.is_shared {
            // The seed gives the same reply, so all that is saved is the reading.
            let (_, again) = timed(&route, chat).await?;
            self.reading.borrow_mut().insert(reply.model_input.clone(), time.saturating_sub(again));
        }
        Ok((reply, time))
    }
}

/// The time leaves out any wait for a rate limit.
pub(super) async fn timed(
    route: &Route,
    chat: &ChatRequest,
) -> Result<(ChatReply, Duration), CallError> {
    let attempt = || async {
        let began = Instant::now();
        route.chat(chat, REPLY_LIMIT).await.map(|reply| (reply, began.elapsed()))
    };
    waiting_out_rate_limits(attempt).await
}

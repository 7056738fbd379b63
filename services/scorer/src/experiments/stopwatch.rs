//! Times the replies of contenders that share a model, as if each had that model to itself.

use std::{
    cell::RefCell,
    collections::HashMap,
    time::{Duration, Instant},
};

use tiltyard_domain::chat::{ChatReply, ChatRequest};
use tiltyard_serving::{CallError, PromptScope, Route, waiting_out_rate_limits};

use crate::evaluation::REPLY_LIMIT;

type Timed = Result<(ChatReply, Duration), CallError>;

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

    pub(super) async fn time(&self, route: Route, chat: &ChatRequest) -> Timed {
        let route = route.within(&self.scope);
        self.with_reading(async || timed(&route, chat).await).await
    }

    async fn with_reading(&self, ask: impl AsyncFn() -> Timed) -> Timed {
        let (reply, time) = ask().await?;
        if let Some(reading) = self.reading.borrow().get(&reply.model_input) {
            return Ok((reply, time + *reading));
        }
        if self.is_shared {
            // The seed gives the same reply, so all that is saved is the reading.
            let (_, again) = ask().await?;
            self.reading.borrow_mut().insert(reply.model_input.clone(), time.saturating_sub(again));
        }
        Ok((reply, time))
    }
}

/// The time leaves out any wait for a rate limit.
pub(super) async fn timed(route: &Route, chat: &ChatRequest) -> Timed {
    let attempt = || async {
        let began = Instant::now();
        route.chat(chat, REPLY_LIMIT).await.map(|reply| (reply, began.elapsed()))
    };
    waiting_out_rate_limits(attempt).await
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, collections::HashSet};

    use serde_json::json;

    use super::*;

    /// The seconds that each is given, and how often the model was asked. That model takes 2 s to
    /// write, and 10 s to read a prompt that is new to it.
    async fn race<const N: usize>(prompts: [&str; N]) -> ([u64; N], usize) {
        let (stopwatch, read, asked) =
            (Stopwatch::new(N), RefCell::new(HashSet::new()), Cell::new(0));
        let mut seconds = [0; N];
        for (seconds, prompt) in seconds.iter_mut().zip(prompts) {
            let ask = async || {
                asked.set(asked.get() + 1);
                let reply = json!({"model_input": prompt, "model_output": "", "candidates": []});
                let time = if read.borrow_mut().insert(prompt) { 12 } else { 2 };
                Ok((serde_json::from_value(reply).unwrap(), Duration::from_secs(time)))
            };
            *seconds = stopwatch.with_reading(ask).await.unwrap().1.as_secs();
        }
        (seconds, asked.get())
    }

    #[tokio::test]
    async fn each_is_charged_for_reading_its_prompt_at_the_cost_of_one_more_reply_a_prompt() {
        assert_eq!(race(["a", "a", "b", "a", "b"]).await, ([12; 5], 7));
        assert_eq!(race(["a"]).await, ([12], 1));
    }
}

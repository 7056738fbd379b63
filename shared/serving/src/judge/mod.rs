//! A client for a judge: any model behind an OpenAI-compatible endpoint.
//!
//! It brings back the judge's words, and for a battle the winner that they name.

mod dialect;

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::anyhow;
use futures_util::future::try_join;
use reqwest::{StatusCode, Url};
use tiltyard_domain::{
    arena::{Winner, judge::Identity, verdict},
    chat::ChatRequest,
    failure::{Failure, Fault},
    spec::Endpoint,
    text::excerpt,
};

use self::dialect::Dialect;
use crate::{
    client::{CHAT_ROUTE, Client, ClientError, outside_client},
    openai::response::{Completion, Ending, Refusal},
};

/// Enough for a model that thinks through all the room that it can be given.
const ANSWER_LIMIT: Duration = Duration::from_mins(10);

const ANSWER_MAX_BYTES: usize = 1 << 20;
const ATTEMPTS: u32 = 3;
const RETRY_DELAY: Duration = Duration::from_millis(500);
const RETRY_DELAY_MAX: Duration = Duration::from_secs(30);

/// An empty value counts as none, as Compose files and charts write one.
#[derive(Clone, Default, clap::Args)]
pub struct JudgeSettings {
    /// An OpenAI-compatible API that judges replies, such as https://api.openai.com/v1
    #[arg(long, env = "TILTYARD_JUDGE_URL", value_name = "URL")]
    pub judge_url: Option<String>,
    /// The model to ask there
    #[arg(long, env = "TILTYARD_JUDGE_MODEL", value_name = "NAME")]
    pub judge_model: Option<String>,
    /// Its API key, if it needs one
    #[arg(long, env = "TILTYARD_JUDGE_KEY", hide_env_values = true, value_name = "KEY")]
    pub judge_key: Option<String>,
}

impl JudgeSettings {
    /// `None` if the operator has named no endpoint. Nothing is sent yet.
    pub fn judge(&self) -> anyhow::Result<Option<Judge>> {
        let [url, model, key] = [&self.judge_url, &self.judge_model, &self.judge_key]
            .map(|value| value.as_deref().map(str::trim).filter(|value| !value.is_empty()));
        match (url, model) {
            (None, None) => Ok(None),
            (Some(url), Some(model)) => Judge::new(url, model, key, NamedBy::Operator).map(Some),
            _ => Err(anyhow!("set both TILTYARD_JUDGE_URL and TILTYARD_JUDGE_MODEL, or neither")),
        }
    }
}

/// What came of one question.
#[derive(Debug, PartialEq, Eq)]
pub enum Answer {
    /// All that the judge said, less its thinking.
    Given(String),
    /// Why this question has no answer, though the next may have one.
    Missing(String),
}

pub struct Ruling {
    /// `None` if the answer names none.
    pub winner: Option<Winner>,
    /// The judge's answer, or why it gave none.
    pub reasons: String,
}

#[derive(Debug, thiserror::Error)]
enum JudgeError {
    #[error("the judge endpoint cannot be reached: {0}")]
    Unreachable(String),
    #[error("the judge endpoint answered {status}: {message}")]
    Busy { status: u16, message: String, retry_after: Option<Duration> },
    #[error("the judge endpoint answered {}: {}", .0.status, excerpt(&.0.message))]
    Refused(Refusal),
    #[error("the judge endpoint's answer is not a chat completion: {0}")]
    Malformed(String),
}

/// Who can put a wrong address, model or key right.
#[derive(Clone, Copy)]
enum NamedBy {
    Operator,
    Spec,
}

/// Its clones share what it has learnt of the server.
#[derive(Clone)]
pub struct Judge {
    client: Client,
    model: String,
    rubric: Option<String>,
    named_by: NamedBy,
    dialect: Arc<Mutex<Dialect>>,
}

impl Judge {
    /// Nothing is sent yet.
    pub fn at(Endpoint { url, model, api_key, rubric }: &Endpoint) -> anyhow::Result<Self> {
        let judge = Self::new(url, model, api_key.as_ref().map(|key| key.expose()), NamedBy::Spec)?;
        Ok(Self { rubric: rubric.clone(), ..judge })
    }

    fn new(url: &str, model: &str, key: Option<&str>, named_by: NamedBy) -> anyhow::Result<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or_else(|| {
            let setting = match named_by {
                NamedBy::Operator => "TILTYARD_JUDGE_URL",
                NamedBy::Spec => "the judge's endpoint.url",
            };
            anyhow!("{setting} is not an address; write it as https://host/v1")
        })?;
        let base = url.path().trim_end_matches('/').trim_end_matches(CHAT_ROUTE).to_owned();
        url.set_path(&base);

        let client = Client::new(outside_client(&url)?, url, key);
        Ok(Self {
            client,
            model: model.to_owned(),
            rubric: None,
            named_by,
            dialect: Arc::default(),
        })
    }

    pub fn model(&self) -> &str {
        &self.model
    }

    /// The same model with the same address and rubric is the same judge, whatever the key or the query.
    pub fn identity(&self) -> Identity {
        let url = self.client.url(CHAT_ROUTE);
        let address = url.origin().ascii_serialization() + url.path();
        Identity::of_endpoint(&self.model, &address, self.rubric.as_deref())
    }

    /// Which of two replies is better, in this order.
    pub async fn rule(&self, chat: &ChatRequest, replies: [&str; 2]) -> Result<Ruling, Failure> {
        let instructions = verdict::instructions(self.rubric.as_deref());
        Ok(match self.ask(&instructions, &verdict::case(chat, replies)).await? {
            Answer::Given(reasons) => Ruling { winner: verdict::read(&reasons), reasons },
            Answer::Missing(reasons) => Ruling { winner: None, reasons },
        })
    }

    /// The winner of both orders, or the start of an answer that named none.
    pub async fn rule_in_both_orders(
        &self,
        chat: &ChatRequest,
        [a, b]: [&str; 2],
    ) -> Result<Result<Winner, String>, Failure> {
        let in_order = async |replies| {
            let ruling = self.rule(chat, replies).await?;
            Ok::<_, Failure>(ruling.winner.ok_or_else(|| excerpt(&ruling.reasons)))
        };
        let (forwards, backwards) = try_join(in_order([a, b]), in_order([b, a])).await?;
        Ok(forwards.and_then(|forwards| Ok(verdict::of_both_orders(forwards, backwards?))))
    }

    /// Asks again in another dialect for as long as that may help. There are only a few.
    pub async fn ask(&self, instructions: &str, case: &str) -> Result<Answer, Failure> {
        let mut dialect = *self.learnt();
        loop {
            let request = dialect.request(&self.model, instructions, case);
            dialect = match self.send_with_retries(&request).await {
                Ok(completion) => {
                    // Only now is it clear that the dialect was at fault, and not the question.
                    self.learnt().merge(dialect);
                    match dialect.with_room_for(&completion) {
                        Some(roomier) => roomier,
                        None => return Ok(answer(completion)),
                    }
                }
                Err(JudgeError::Refused(refusal)) => match dialect.avoiding(&refusal) {
                    Some(plainer) if !refusal.is_by_a_filter => plainer,
                    _ if refusal.is_by_a_filter || refusal.is_for_length => {
                        return Ok(Answer::Missing(JudgeError::Refused(refusal).to_string()));
                    }
                    _ => return Err(self.failure(JudgeError::Refused(refusal))),
                },
                Err(error) => return Err(self.failure(error)),
            };
        }
    }

    fn learnt(&self) -> MutexGuard<'_, Dialect> {
        self.dialect.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn send_with_retries(
        &self,
        request: &serde_json::Value,
    ) -> Result<Completion, JudgeError> {
        for attempt in 1..ATTEMPTS {
            let retry_after = match self.send(request).await {
                Err(JudgeError::Unreachable(_)) => None,
                Err(JudgeError::Busy { retry_after, .. }) => retry_after,
                settled => return settled,
            };
            let delay = retry_after.unwrap_or(RETRY_DELAY * attempt);
            tokio::time::sleep(delay.min(RETRY_DELAY_MAX)).await;
        }
        self.send(request).await
    }

    async fn send(&self, request: &serde_json::Value) -> Result<Completion, JudgeError> {
        let post = self.client.chat_completion(request, ANSWER_LIMIT);
        match async { post.await?.text(ANSWER_MAX_BYTES).await }.await {
            Ok(body) => {
                let body = self.client.without_secrets(body);
                Completion::read(&body).ok_or_else(|| JudgeError::Malformed(excerpt(&body)))
            }
            Err(ClientError::Refused { status, body, retry_after }) => {
                let refusal = Refusal::read(status.as_u16(), &body);
                Err(if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
                    let message = excerpt(&refusal.message);
                    JudgeError::Busy { status: refusal.status, message, retry_after }
                } else {
                    JudgeError::Refused(refusal)
                })
            }
            Err(error @ ClientError::Oversized(_)) => Err(JudgeError::Malformed(error.to_string())),
            Err(error) => Err(JudgeError::Unreachable(error.to_string())),
        }
    }

    fn failure(&self, error: JudgeError) -> Failure {
        let (fault, check) = match self.named_by {
            NamedBy::Operator => (
                Fault::Operator,
                "operator should check TILTYARD_JUDGE_URL, TILTYARD_JUDGE_MODEL and TILTYARD_JUDGE_KEY",
            ),
            NamedBy::Spec => (Fault::Submitter, "judge's url, model and api_key need checking"),
        };
        match error {
            JudgeError::Unreachable(_) | JudgeError::Busy { .. } => {
                let remedy = format!("Try again; if that lasts, the {check}");
                Failure::new(Fault::Passing, "judge_unavailable", error, &remedy)
            }
            JudgeError::Refused(_) | JudgeError::Malformed(_) => {
                Failure::new(fault, "judge_refused", error, &format!("The {check}"))
            }
        }
    }
}

/// Part of an answer is none: `Score: 1` may be the start of `Score: 10`.
fn answer(Completion { text, ending, .. }: Completion) -> Answer {
    let missing = |why: &str| Answer::Missing(why.to_owned());
    match ending {
        Ending::Filtered => missing("the judge endpoint's content filter withheld the answer"),
        Ending::OutOfRoom if text.is_empty() => missing("the judge used all its room to think"),
        Ending::OutOfRoom => missing(&format!("the judge ran out of room in {:?}", excerpt(&text))),
        Ending::Finished if text.is_empty() => missing("the judge's answer is empty"),
        Ending::Finished => Answer::Given(text),
    }
}

#[cfg(test)]
mod tests;

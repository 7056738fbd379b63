//! A contender behind an OpenAI-compatible API.

mod meter;
mod relay;
mod request;
mod server;
mod streamed_chat;

use std::{
    collections::HashMap,
    num::NonZeroU32,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use serde_json::Value;
use tiltyard_domain::{
    chat::{Candidate, ChatReply, ChatRequest, Dropped, TokenLimits},
    id::{Developer, ServiceName},
    spec::{EndpointAddress, GenerationParams, GivenParams, Spec},
    submission::Submission,
};
use tiltyard_log::{SecretKind, Secrets, Service, Unavailable, UsageLog};

use self::{
    request::{Request, messages_of},
    server::{Caller, Server},
};
use crate::{
    CallError, PredictorClient,
    client::{Client, outside_client},
    endpoint_error::EndpointError,
    openai::response::{Completion, Ending},
    predictor::Ranking,
};

/// A battle and a scored conversation are each stored in one message of NATS.
const REPLY_MAX_BYTES: usize = 32 << 10;
/// Past this many, the servers that nobody is calling are forgotten.
const SERVERS_KEPT: usize = 256;

#[derive(Clone, Copy, clap::Args)]
pub struct EndpointSettings {
    /// How many requests one service may have open at a submitted endpoint
    #[arg(long, env = "TILTYARD_ENDPOINT_CONCURRENCY", default_value = "8", value_name = "COUNT")]
    endpoint_concurrency: NonZeroU32,
}

pub(crate) struct Endpoints {
    settings: EndpointSettings,
    secrets: Secrets,
    usage: UsageLog,
    /// Submissions of one model share its limit. Different developers' never wait for each other.
    servers: Mutex<HashMap<(Developer, EndpointAddress), Arc<Server>>>,
}

/// What it takes to call one submission's endpoint.
#[derive(Clone)]
pub(crate) struct EndpointTarget {
    address: EndpointAddress,
    developer: Developer,
    request_key: String,
    account: ServiceName,
    given: GivenParams,
    /// With our defaults, which only count candidates and check a client's request.
    settled: GenerationParams,
}

pub struct EndpointClient {
    caller: Caller,
    target: EndpointTarget,
    /// The predictor that has its reward model.
    ranker: Option<PredictorClient>,
}

impl EndpointTarget {
    /// `None` unless the spec has an endpoint.
    pub(crate) fn of(Submission { accepted, .. }: &Submission, spec: &Spec) -> Option<Self> {
        Some(Self {
            address: spec.kind.endpoint()?.clone(),
            developer: accepted.developer.clone(),
            request_key: accepted.request_key(),
            account: accepted.id.service(),
            given: spec.generation.clone(),
            settled: spec.assumed_settings().generation,
        })
    }
}

impl Endpoints {
    pub(crate) async fn open(
        service: &Service,
        settings: EndpointSettings,
    ) -> Result<Self, Unavailable> {
        let (secrets, usage) = (Secrets::open(service).await?, UsageLog::open(&service.bus).await?);
        Ok(Self { settings, secrets, usage, servers: Mutex::default() })
    }

    /// The key is read afresh each time, so a new one holds at once.
    pub(crate) async fn connect(
        &self,
        target: EndpointTarget,
        ranker: Option<PredictorClient>,
    ) -> Result<EndpointClient, CallError> {
        let key = self.secrets.get(SecretKind::EndpointKey, &target.request_key).await;
        let key = key.map_err(CallError::Unavailable)?;
        let unusable = |error: anyhow::Error| EndpointError::Unreachable(format!("{error:#}"));
        let url = target.address.url.parse().map_err(anyhow::Error::from).map_err(unusable)?;
        let server = self.server(&target, &url).map_err(unusable)?;
        let client = Client::new(server.http.clone(), url, key.as_ref().map(|key| key.expose()));
        let (usage, account) = (self.usage.clone(), target.account.clone());
        Ok(EndpointClient { caller: Caller { server, client, usage, account }, target, ranker })
    }

    fn server(&self, target: &EndpointTarget, url: &reqwest::Url) -> anyhow::Result<Arc<Server>> {
        let mut servers = self.servers.lock().unwrap_or_else(PoisonError::into_inner);
        let name = (target.developer.clone(), target.address.clone());
        if let Some(known) = servers.get(&name) {
            return Ok(Arc::clone(known));
        }
        if servers.len() >= SERVERS_KEPT {
            servers.retain(|_, server| Arc::strong_count(server) > 1);
        }
        let server =
            Server::new(outside_client(url)?, self.settings.endpoint_concurrency.get() as usize);
        Ok(Arc::clone(servers.entry(name).or_insert(Arc::new(server))))
    }
}

impl EndpointClient {
    /// `limits` only lower a limit that the spec has. The chat's seed is not sent.
    pub(crate) async fn chat(
        &self,
        chat: &ChatRequest,
        limits: Option<TokenLimits>,
        limit: Duration,
    ) -> Result<ChatReply, CallError> {
        let EndpointTarget { address, given, settled, .. } = &self.target;
        let most = limits.and_then(|it| it.max_output_tokens).unwrap_or(u32::MAX);
        let max_output_tokens = given.max_output_tokens.map(|own| own.min(most));
        let params = GivenParams { max_output_tokens, ..given.clone() };
        let (request, count) =
            (Request::new(&address.model, messages_of(chat), &params), settled.best_of as usize);
        let replies = match self.caller.answers(&request, count, limit).await {
            Ok(answers) => Vec::from_iter(choices(&answers).take(count).map(reply_of)),
            // Nothing is what its users would get, so this is a reply and no outage.
            Err(EndpointError::Refused(refusal)) if refusal.is_by_a_filter => {
                vec![Default::default(); count]
            }
            Err(error) => return Err(error.into()),
        };
        self.best_of(chat, &replies, limit).await
    }

    /// Each reply comes with whether it is cut off.
    async fn best_of(
        &self,
        chat: &ChatRequest,
        replies: &[(String, bool)],
        limit: Duration,
    ) -> Result<ChatReply, CallError> {
        let texts = Vec::from_iter(replies.iter().map(|(text, _)| text.as_str()));
        let Ranking { scores, reward_input, .. } = self.rank(chat, &texts, limit).await?;
        let order = best_first(&scores);
        let candidate = |&at: &usize| Candidate { text: texts[at].to_owned(), score: scores[at] };
        Ok(ChatReply {
            model_input: format!("{:#}", Value::from(messages_of(chat))),
            model_output: texts[order[0]].to_owned(),
            reward_input,
            candidates: order.iter().map(candidate).collect(),
            dropped: Dropped::default(),
            hit_limit: replies[order[0]].1,
        })
    }

    /// Without a reward model, every score is 0.
    async fn rank(
        &self,
        chat: &ChatRequest,
        replies: &[&str],
        limit: Duration,
    ) -> Result<Ranking, CallError> {
        match &self.ranker {
            Some(ranker) => ranker.rank(chat, replies, limit).await,
            None => Ok(Ranking { scores: vec![0.0; replies.len()], ..Ranking::default() }),
        }
    }
}

fn choices(answers: &[Value]) -> impl Iterator<Item = &Value> {
    answers.iter().filter_map(|answer| answer["choices"].as_array()).flatten()
}

/// A choice's text without its thinking, and whether that is cut off.
fn reply_of(choice: &Value) -> (String, bool) {
    let Some(Completion { mut text, ending, .. }) = Completion::of_choice(choice) else {
        return Default::default();
    };
    let is_cut = ending == Ending::OutOfRoom || text.len() > REPLY_MAX_BYTES;
    text.truncate(text.floor_char_boundary(REPLY_MAX_BYTES));
    (text, is_cut)
}

/// Ties keep their order.
fn best_first(scores: &[f32]) -> Vec<usize> {
    let mut order = Vec::from_iter(0..scores.len());
    order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    order
}

//! From a submission to whatever answers for it. Every chat goes this way.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, future::BoxFuture, stream::BoxStream};
use reqwest::header::{HeaderMap, HeaderValue};
use serde_json::Value;
use tiltyard_domain::{
    blend::{self, Roll},
    chat::{ChatReply, ChatRequest, ChatUpdate, TokenLimits},
    id::{Developer, ServiceName, SubmissionId},
    spec::{Kind, Member, Spec},
    submission::Submission,
};
use tiltyard_log::{Catalog, Service, Unavailable};

use crate::{
    Ranking,
    endpoint::{EndpointClient, EndpointSettings, EndpointTarget, Endpoints},
    error::CallError,
    headers,
    predictor::{Completion, PredictorClient},
};

/// Finds inference services, on one machine or on KServe.
pub trait Locator: Send + Sync {
    /// Loads the service first, if it must.
    fn locate<'a>(
        &'a self,
        target: &'a Target,
    ) -> BoxFuture<'a, Result<PredictorClient, CallError>>;

    /// Whether it would answer without being loaded first.
    fn is_loaded(&self, target: &Target) -> bool;
}

/// The service that a submission needs.
#[derive(Debug, Clone)]
pub struct Target {
    pub id: SubmissionId,
    pub service: ServiceName,
    /// One that was launched for fewer tokens of KV cache will not do.
    pub pool_tokens: u32,
}

impl From<&Submission> for Target {
    fn from(submission: &Submission) -> Self {
        let id = submission.accepted.id.clone();
        Self { id, service: submission.service(), pool_tokens: submission.pool_tokens() }
    }
}

#[derive(Clone)]
pub struct Router {
    locator: Arc<dyn Locator>,
    endpoints: Arc<Endpoints>,
    catalog: Catalog,
}

/// How to reach one submission. It keeps nothing loaded.
pub struct Route {
    router: Router,
    destination: Destination,
    headers: HeaderMap,
}

enum Destination {
    One(Box<Model>),
    /// Its members are looked up for each turn, since they can leave.
    Blend(Vec<Member>),
}

/// A submission that is no blend, at the settings by which it is to answer.
#[derive(Clone)]
struct Model {
    service: Target,
    settings: HeaderValue,
    endpoint: Option<EndpointTarget>,
    has_reward: bool,
}

/// What will answer one request. Any service that it needs stays loaded while this lives.
pub enum Connection {
    Predictor(PredictorClient),
    Endpoint(Box<EndpointClient>),
}

impl Model {
    fn new(submission: &Submission, spec: &Spec) -> Self {
        Self {
            service: submission.into(),
            settings: headers::encode_settings(&spec.assumed_settings()),
            endpoint: EndpointTarget::of(submission, spec),
            has_reward: spec.reward.is_some(),
        }
    }
}

impl Router {
    pub async fn open(
        locator: Arc<dyn Locator>,
        service: &Service,
        settings: EndpointSettings,
    ) -> Result<Self, Unavailable> {
        let endpoints = Arc::new(Endpoints::open(service, settings).await?);
        Ok(Self { locator, endpoints, catalog: service.bus.catalog.clone() })
    }

    pub fn to(&self, submission: &Submission) -> Route {
        let destination = match &submission.accepted.spec.kind {
            Kind::Blend(members) => Destination::Blend(members.clone()),
            _ => Destination::One(Model::new(submission, &submission.spec()).into()),
        };
        Route { router: self.clone(), destination, headers: HeaderMap::new() }
    }

    /// Whether it would answer without anything being loaded first.
    pub fn is_loaded(&self, live: &Roll, submission: &Submission) -> bool {
        let is_loaded =
            |it: &Submission| it.artifacts.is_none() || self.locator.is_loaded(&it.into());
        let mut members = submission.accepted.spec.kind.members().iter();
        is_loaded(submission) && members.all(|it| live.get(&it.id.service()).is_some_and(is_loaded))
    }
}

/// A part of the predictors' caches of prompts.
pub struct PromptScope(HeaderValue);

impl PromptScope {
    pub fn fresh() -> Self {
        // No developer's name has a space.
        Self(format!("once {}", rand::random::<u64>()).try_into().expect("it is plain ASCII"))
    }
}

impl Route {
    /// Its prompts are then cached for that developer alone, apart from the platform's own.
    pub fn for_developer(mut self, developer: &Developer) -> Self {
        let scope = developer.to_string().try_into().expect("a name is plain ASCII");
        self.headers.insert(headers::CACHE_SCOPE, scope);
        self
    }

    /// Its chats then reuse no prompts but those that were read in that scope.
    pub fn within(mut self, scope: &PromptScope) -> Self {
        self.headers.insert(headers::CACHE_SCOPE, scope.0.clone());
        self
    }

    /// Its chats then yield the CPU to all other work, and take no place in anyone else's queue.
    pub fn in_background(mut self) -> Self {
        self.headers.insert(headers::PRIORITY, HeaderValue::from_static(headers::BACKGROUND));
        self
    }

    /// The inference service that it leads to. A blend has several.
    pub fn service(&self) -> Option<&ServiceName> {
        match &self.destination {
            Destination::One(model) => Some(&model.service.service),
            Destination::Blend(_) => None,
        }
    }

    /// Whether that service writes its replies, and not an endpoint or a blend's members.
    pub fn is_written_by_its_service(&self) -> bool {
        matches!(&self.destination, Destination::One(model) if model.endpoint.is_none())
    }

    pub async fn chat(&self, chat: &ChatRequest, limit: Duration) -> Result<ChatReply, CallError> {
        self.connect(draw(chat.seed, chat.chat_history.len())).await?.chat(chat, None, limit).await
    }

    /// Dropping the result stops the generation.
    pub async fn stream_chat(
        &self,
        chat: ChatRequest,
        limit: Duration,
    ) -> Result<BoxStream<'static, Result<ChatUpdate, CallError>>, CallError> {
        Ok(match self.connect(draw(chat.seed, chat.chat_history.len())).await? {
            Connection::Predictor(client) => client.stream_chat(&chat, limit).await?.boxed(),
            Connection::Endpoint(client) => client.stream_chat(chat, limit).boxed(),
        })
    }

    /// As [`PredictorClient::complete`].
    pub async fn complete(
        &self,
        kind: Completion,
        request: Vec<u8>,
        limit: Duration,
    ) -> Result<BoxStream<'static, Result<String, CallError>>, CallError> {
        let fields = match self.destination {
            Destination::One(_) => Value::Null,
            Destination::Blend(_) => serde_json::from_slice(&request).unwrap_or_default(),
        };
        let turns = fields["messages"].as_array().map_or(0, Vec::len);
        match (self.connect(draw(fields["seed"].as_u64(), turns)).await?, kind) {
            (Connection::Predictor(client), _) => {
                Ok(client.complete(kind, request, limit).await?.boxed())
            }
            (Connection::Endpoint(client), Completion::Chat) => {
                client.complete(&request, limit).await
            }
            (Connection::Endpoint(_), Completion::Text) => Err(CallError::Refused(
                "an endpoint gets messages, and no plain prompt; use /v1/chat/completions"
                    .to_owned(),
            )),
        }
    }

    /// What the submission's reward model makes of these replies to `chat`.
    pub async fn rank(
        &self,
        chat: &ChatRequest,
        replies: &[&str],
        limit: Duration,
    ) -> Result<Ranking, CallError> {
        self.predictor(&self.model(0).await?).await?.rank(chat, replies, limit).await
    }

    /// For a blend, `draw` picks the member: consecutive numbers go round them all.
    pub async fn connect(&self, draw: u64) -> Result<Connection, CallError> {
        let mut model = self.model(draw).await?;
        let Some(endpoint) = model.endpoint.take() else {
            return self.predictor(&model).await.map(Connection::Predictor);
        };
        // First, so that no reply is paid for that cannot be ranked.
        let ranker = if model.has_reward { Some(self.predictor(&model).await?) } else { None };
        Ok(Connection::Endpoint(self.router.endpoints.connect(endpoint, ranker).await?.into()))
    }

    async fn model(&self, draw: u64) -> Result<Model, CallError> {
        let members = match &self.destination {
            Destination::One(model) => return Ok((**model).clone()),
            Destination::Blend(members) => members,
        };
        let drawn = self.router.catalog.read(|roster| {
            let members = blend::members(&roster.live, members)?;
            let (member, spec) = &members[(draw % members.len() as u64) as usize];
            Ok(Model::new(member, spec))
        });
        drawn.await.unwrap_or_else(|error| Err(error.into())).map_err(CallError::Unavailable)
    }

    async fn predictor(&self, model: &Model) -> Result<PredictorClient, CallError> {
        let mut client = self.router.locator.locate(&model.service).await?;
        client.headers.clone_from(&self.headers);
        client.headers.insert(headers::SETTINGS, model.settings.clone());
        Ok(client)
    }
}

impl Connection {
    /// With `limits`, it reads and writes no more than that, whatever the settings allow.
    pub async fn chat(
        &self,
        chat: &ChatRequest,
        limits: Option<TokenLimits>,
        limit: Duration,
    ) -> Result<ChatReply, CallError> {
        match self {
            Self::Predictor(client) => client.chat(chat, limits, limit).await,
            Self::Endpoint(client) => client.chat(chat, limits, limit).await,
        }
    }
}

/// A seed fixes who answers a turn, though not the same member for every turn of a chat.
fn draw(seed: Option<u64>, turns: usize) -> u64 {
    let fixed = |seed| BuildHasherDefault::<DefaultHasher>::new().hash_one((seed, turns));
    seed.map_or_else(rand::random, fixed)
}

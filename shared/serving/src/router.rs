//! From a submission to the inference service that answers for it. Every chat goes this way.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use reqwest::header::{HeaderMap, HeaderValue};
use tiltyard_domain::{
    id::{Developer, ServiceName, SubmissionId},
    submission::Submission,
};

use crate::{
    headers,
    predictor::{CallError, PredictorClient},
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
pub struct Router(Arc<dyn Locator>);

/// How to reach one submission. It keeps nothing loaded.
pub struct Route {
    locator: Arc<dyn Locator>,
    target: Target,
    headers: HeaderMap,
}

impl Router {
    pub fn new(locator: impl Locator + 'static) -> Self {
        Self(Arc::new(locator))
    }

    pub fn to(&self, submission: &Submission) -> Route {
        let mut headers = HeaderMap::new();
        headers.insert(headers::SETTINGS, headers::encode_settings(&submission.settings()));
        Route { locator: Arc::clone(&self.0), target: submission.into(), headers }
    }

    pub fn is_loaded(&self, submission: &Submission) -> bool {
        self.0.is_loaded(&submission.into())
    }
}

impl Route {
    /// Its prompts are then cached for that developer alone, apart from the platform's own.
    pub fn for_developer(mut self, developer: &Developer) -> Self {
        let scope = developer.to_string().try_into().expect("a name is plain ASCII");
        self.headers.insert(headers::CACHE_SCOPE, scope);
        self
    }

    /// Its chats then yield the CPU to all other work, and take no place in anyone else's queue.
    pub fn in_background(mut self) -> Self {
        self.headers.insert(headers::PRIORITY, HeaderValue::from_static(headers::BACKGROUND));
        self
    }

    /// The service stays loaded while the client lives, so take one for each request.
    pub async fn connect(&self) -> Result<PredictorClient, CallError> {
        let mut client = self.locator.locate(&self.target).await?;
        client.headers.clone_from(&self.headers);
        Ok(client)
    }
}

//! One request with its settings, and the way from its chat to an order.

use std::sync::Arc;

use tiltyard_domain::{
    chat::ChatRequest, prompt::Overflow, spec::GenerationParams, thoughts::Thinking,
};
use tiltyard_engine::{
    Outline,
    generate::Request,
    prompter::{Prompt, Prompter, RewardContext},
};
use tokio::sync::OwnedSemaphorePermit;

use crate::{
    error::PredictError,
    predictor::{Predictor, Profile},
    priority::Priority,
    runner::{Order, RewardInput, Runner, Updates},
};

#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) predictor: Arc<Predictor>,
    pub(crate) profile: Profile,
    pub(crate) priority: Priority,
    pub(crate) cache_scope: String,
    /// Its part of the [`RequestMemory`](crate::request_memory::RequestMemory).
    pub(crate) body_bytes: Arc<OwnedSemaphorePermit>,
}

impl Call {
    pub(crate) fn model(&self) -> Result<&Outline, PredictError> {
        self.predictor.writer.as_ref().map(|writer| &writer.model).ok_or(PredictError::OnlyRanks)
    }

    pub(crate) fn prompter(&self) -> Result<&Prompter, PredictError> {
        self.profile.prompter.as_deref().ok_or(PredictError::OnlyRanks)
    }

    pub(crate) fn runner(&self) -> &Arc<Runner> {
        self.predictor.runner(self.priority)
    }

    /// Takes a place in the queue, and has `work` tokenize off the async threads. Also returns
    /// what must be held for as long as the request takes memory.
    pub(crate) async fn prepare<T: Send + 'static, W>(
        &self,
        work: W,
    ) -> Result<(T, impl Send + use<T, W>), PredictError>
    where
        W: FnOnce(&Self) -> Result<T, PredictError> + Send + 'static,
    {
        let (place, call) = (self.runner().take_place()?, self.clone());
        let prepared =
            tokio::task::spawn_blocking(move || Ok((work(&call)?, (place, call.body_bytes))));
        prepared.await.unwrap_or(Err(PredictError::EngineStopped))
    }

    /// Queues the order that `prepare` makes.
    pub(crate) async fn submit<T: Send + 'static>(
        &self,
        prepare: impl FnOnce(&Self) -> Result<(Order, T), PredictError> + Send + 'static,
    ) -> Result<(Updates, T), PredictError> {
        let ((order, extra), held) = self.prepare(prepare).await?;
        Ok((self.runner().submit(held, order).await?, extra))
    }

    pub(crate) fn chat_order(
        &self,
        chat: &ChatRequest,
        params: &GenerationParams,
        overflow: Overflow,
    ) -> Result<(Order, Prompt), PredictError> {
        let (prompter, tokenizer) = (self.prompter()?, &self.model()?.tokenizer);
        let prompt = prompter.prompt(tokenizer, chat, params, overflow)?;
        let turn_end = prompter.turn_end(tokenizer, chat);
        let mut request = self.request(prompt.tokens.clone(), params, chat.seed);
        request.thinking = Thinking::after(&prompt.text, params.thinks());
        request.end_tokens.extend(turn_end.tokens);
        request.stop.extend(turn_end.words);
        let reward_input = self.reward_input(params, || RewardContext::Chat(chat.clone()));
        Ok((Order { request, reward_input }, prompt))
    }

    /// `None` without a reward model.
    pub(crate) fn reward_input(
        &self,
        params: &GenerationParams,
        context: impl FnOnce() -> RewardContext,
    ) -> Option<RewardInput> {
        let model = self.profile.reward.clone()?;
        Some(RewardInput { model, context: context(), params: params.clone() })
    }

    pub(crate) fn request(
        &self,
        prompt: Vec<u32>,
        params: &GenerationParams,
        seed: Option<u64>,
    ) -> Request {
        Request {
            seed: seed.unwrap_or_else(rand::random),
            cache_scope: self.cache_scope.clone(),
            ..Request::new(prompt, params)
        }
    }
}

//! What the routes share: the models, the submission's settings, and the way from a chat to an order.

use std::sync::Arc;

use tiltyard_domain::{
    chat::ChatRequest,
    spec::{GenerationParams, Spec},
};
use tiltyard_engine::{Model, RewardModel, generate::Request};

use crate::{
    error::PredictError,
    runner::{Limits, Order, Runner, Updates},
};

/// What a reward model reads: the end of the conversation, then one candidate.
const REWARD_MAX_TOKENS: usize = 256;

pub(crate) struct Predictor {
    pub(crate) name: String,
    pub(crate) spec: Spec,
    pub(crate) model: Arc<Model>,
    reward: Option<Arc<RewardModel>>,
    runner: Runner,
}

impl Predictor {
    pub(crate) fn start(
        name: String,
        spec: Spec,
        model: Model,
        reward: Option<RewardModel>,
        limits: Limits,
    ) -> Arc<Self> {
        let (model, reward) = (Arc::new(model), reward.map(Arc::new));
        Arc::new(Self {
            name,
            spec,
            runner: Runner::start(Arc::clone(&model), reward.clone(), limits),
            model,
            reward,
        })
    }

    pub(crate) fn queue_size(&self) -> usize {
        self.runner.limits.queue.get()
    }

    /// Takes a place in the queue, has `prepare` tokenize off the async threads, and queues its order.
    pub(crate) async fn submit<T: Send + 'static>(
        self: &Arc<Self>,
        prepare: impl FnOnce(&Self) -> Result<(Order, T), PredictError> + Send + 'static,
    ) -> Result<(Updates, T), PredictError> {
        let (place, predictor) = (self.runner.take_place()?, Arc::clone(self));
        let queued = tokio::task::spawn_blocking(move || {
            let (order, extra) = prepare(&predictor)?;
            Ok((predictor.runner.submit(place, order)?, extra))
        });
        queued.await.unwrap_or(Err(PredictError::EngineStopped))
    }

    /// Also returns the prompt's text.
    pub(crate) fn chat_order(
        &self,
        chat: &ChatRequest,
        params: &GenerationParams,
    ) -> Result<(Order, String), PredictError> {
        let tokenizer = &self.model.tokenizer;
        // A request that asks for a longer reply than the spec does is refused, not given less history.
        let reply = params.max_output_tokens.min(self.spec.generation.max_output_tokens);
        let room = self.model.dimensions.context.saturating_sub(reply as usize);
        let window = room.min(params.max_input_tokens as usize);
        let prompt = self.spec.formatter.render(chat, window, &|text| tokenizer.count(text))?;
        let reward_context = self.reward.as_ref().map(|reward| {
            self.spec
                .reward_formatter
                .render(chat, reward_window(params), &|text| reward.tokenizer().count(text))
        });
        let request = request(tokenizer.encode(&prompt)?, params, chat.seed);
        Ok((Order { request, reward_context: reward_context.transpose()? }, prompt))
    }

    /// What the reward model reads of a prompt that is plain text.
    pub(crate) fn reward_context(
        &self,
        prompt: &[u32],
        params: &GenerationParams,
    ) -> Option<String> {
        let tokenizer = self.reward.as_ref()?.tokenizer();
        Some(tokenizer.tail(&self.model.tokenizer.decode(prompt), reward_window(params)).to_owned())
    }
}

pub(crate) fn request(prompt: Vec<u32>, params: &GenerationParams, seed: Option<u64>) -> Request {
    Request {
        prompt,
        candidates: params.best_of as usize,
        max_tokens: params.max_output_tokens as usize,
        sampling: params.into(),
        stop: params.stopping_words.clone(),
        ignore_eos: false,
        seed: seed.unwrap_or_else(rand::random),
        alternatives: 0,
        score_prompt: false,
    }
}

/// Cut once for all candidates, so that the reward model reads it once.
fn reward_window(params: &GenerationParams) -> usize {
    REWARD_MAX_TOKENS - (params.max_output_tokens as usize).min(REWARD_MAX_TOKENS / 2)
}

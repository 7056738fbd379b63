//! What the routes share: the models, the submission's settings, and the way from a chat to an order.

use std::sync::Arc;

use tiltyard_domain::{chat::ChatRequest, prompt::Overflow, spec::GenerationParams};
use tiltyard_engine::{
    Outline, RewardModel,
    generate::Request,
    prompter::{Prompt, Prompter, RewardContext},
};

use crate::{
    artifacts::Loaded,
    error::PredictError,
    runner::{Generator, Limits, Order, Pool, Priority, RewardInput, Runner, Updates},
};

pub(crate) struct Predictor {
    pub(crate) name: String,
    pub(crate) params: GenerationParams,
    pub(crate) model: Outline,
    generator: Generator,
    pub(crate) prompter: Prompter,
    pub(crate) reward: Option<Arc<RewardModel>>,
    runner: Runner,
    background: Runner,
}

impl Predictor {
    pub(crate) fn start(
        name: String,
        Loaded { generator, prompter, params, reward }: Loaded,
        limits: Limits,
    ) -> anyhow::Result<Arc<Self>> {
        let (model, reward) = (generator.outline(), reward.map(Arc::new));
        let pool = Pool::new(limits.cache_tokens(&params));
        let start = |priority| {
            Runner::start(generator.clone(), reward.clone(), pool.clone(), limits, priority)
        };
        let (runner, background) = (start(Priority::Normal)?, start(Priority::Background)?);
        Ok(Arc::new(Self { name, params, model, generator, prompter, reward, runner, background }))
    }

    /// Whether it could generate now.
    pub(crate) async fn check(&self) -> Result<(), PredictError> {
        match &self.generator {
            Generator::Own(_) => Ok(()),
            Generator::Remote(vllm) => vllm.check().await,
        }
    }

    fn runner(&self, priority: Priority) -> &Runner {
        match priority {
            Priority::Normal => &self.runner,
            Priority::Background => &self.background,
        }
    }

    pub(crate) fn queue_size(&self) -> usize {
        self.runner.limits.queue.get()
    }

    /// Takes a place in the queue, has `prepare` tokenize off the async threads, and queues its order.
    pub(crate) async fn submit<T: Send + 'static>(
        self: &Arc<Self>,
        priority: Priority,
        prepare: impl FnOnce(&Self) -> Result<(Order, T), PredictError> + Send + 'static,
    ) -> Result<(Updates, T), PredictError> {
        let (place, predictor) = (self.runner(priority).take_place()?, Arc::clone(self));
        let prepared = tokio::task::spawn_blocking(move || Ok((prepare(&predictor)?, place)));
        let ((order, extra), place) = prepared.await.unwrap_or(Err(PredictError::EngineStopped))?;
        Ok((self.runner(priority).submit(place, order).await?, extra))
    }

    /// Takes a place in the queue for work that needs no generation, and does it off the async threads.
    pub(crate) async fn compute<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, PredictError> + Send + 'static,
    ) -> Result<T, PredictError> {
        let (place, predictor) = (self.runner.take_place()?, Arc::clone(self));
        let done = tokio::task::spawn_blocking(move || {
            let _place = place;
            work(&predictor)
        });
        done.await.unwrap_or(Err(PredictError::EngineStopped))
    }

    pub(crate) fn chat_order(
        &self,
        chat: &ChatRequest,
        params: &GenerationParams,
        overflow: Overflow,
    ) -> Result<(Order, Prompt), PredictError> {
        let prompt = self.prompter.prompt(&self.model.tokenizer, chat, params, overflow)?;
        let turn_end = self.prompter.turn_end(&self.model.tokenizer, chat);
        let mut request = request(prompt.tokens.clone(), params, chat.seed);
        request.end_tokens.extend(turn_end.tokens);
        request.stop.extend(turn_end.words);
        let reward_input = (self.reward.is_some()).then(|| RewardInput {
            context: RewardContext::Chat(chat.clone()),
            params: params.clone(),
        });
        Ok((Order { request, reward_input }, prompt))
    }
}

pub(crate) fn request(prompt: Vec<u32>, params: &GenerationParams, seed: Option<u64>) -> Request {
    Request {
        prompt,
        candidates: params.best_of as usize,
        max_tokens: params.max_output_tokens as usize,
        sampling: params.sampling.into(),
        logit_bias: Vec::new(),
        stop: params.stopping_words.clone(),
        end_tokens: params.eos_token_id.clone(),
        ignore_eos: false,
        seed: seed.unwrap_or_else(rand::random),
        alternatives: 0,
        score_prompt: false,
    }
}

//! What the routes share: the models, the submission's settings, and the way from a chat to an order.

use std::sync::Arc;

use tiltyard_domain::{
    chat::ChatRequest,
    prompt::Text,
    spec::{GenerationParams, Spec},
};
use tiltyard_engine::{
    Outline, RewardModel,
    generate::Request,
    prompter::{Prompter, reward_context, reward_window},
};

use crate::{
    artifacts::Loaded,
    error::PredictError,
    runner::{Generator, Limits, Order, Priority, Runner, Updates},
};

pub(crate) struct Predictor {
    pub(crate) name: String,
    pub(crate) spec: Spec,
    pub(crate) model: Outline,
    generator: Generator,
    prompter: Prompter,
    pub(crate) reward: Option<Arc<RewardModel>>,
    runner: Runner,
    background: Runner,
}

impl Predictor {
    pub(crate) fn start(
        name: String,
        spec: Spec,
        Loaded { generator, prompter, reward }: Loaded,
        limits: Limits,
    ) -> anyhow::Result<Arc<Self>> {
        let (model, reward) = (generator.outline(), reward.map(Arc::new));
        let start = |priority| Runner::start(generator.clone(), reward.clone(), limits, priority);
        let (runner, background) = (start(Priority::Normal)?, start(Priority::Background)?);
        Ok(Arc::new(Self { name, spec, model, generator, prompter, reward, runner, background }))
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
        let queued = tokio::task::spawn_blocking(move || {
            let (order, extra) = prepare(&predictor)?;
            Ok((predictor.runner(priority).submit(place, order)?, extra))
        });
        queued.await.unwrap_or(Err(PredictError::EngineStopped))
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

    /// Also returns the prompt's text.
    pub(crate) fn chat_order(
        &self,
        chat: &ChatRequest,
        params: &GenerationParams,
    ) -> Result<(Order, String), PredictError> {
        let prompt = self.prompter.prompt(&self.model.tokenizer, chat, params)?;
        let for_reward = (self.reward.as_ref())
            .map(|reward| {
                reward_context(&self.spec.reward_formatter, reward.tokenizer(), chat, params)
            })
            .transpose()?;
        let mut request = request(prompt.tokens, params, chat.seed);
        request.end_tokens.extend(self.prompter.end_of_turn());
        let order = Order { request, reward_context: for_reward.map(|rendered| rendered.text) };
        Ok((order, prompt.text.into()))
    }

    /// What the reward model reads of a prompt that is plain text.
    pub(crate) fn reward_context(&self, prompt: &[u32], params: &GenerationParams) -> Option<Text> {
        let tokenizer = self.reward.as_ref()?.tokenizer();
        Some(Text::markup(
            tokenizer.tail(&self.model.tokenizer.decode(prompt), reward_window(params)),
        ))
    }
}

pub(crate) fn request(prompt: Vec<u32>, params: &GenerationParams, seed: Option<u64>) -> Request {
    Request {
        prompt,
        candidates: params.best_of as usize,
        max_tokens: params.max_output_tokens as usize,
        sampling: params.into(),
        stop: params.stopping_words.clone(),
        end_tokens: params.eos_token_id.clone(),
        ignore_eos: false,
        seed: seed.unwrap_or_else(rand::random),
        alternatives: 0,
        score_prompt: false,
    }
}

//! What comes back for a request.

use tiltyard_engine::generate::{Output, Reply};
use tokio::sync::mpsc::UnboundedReceiver;

use crate::error::PredictError;

pub(crate) enum Update {
    /// More of the first candidate.
    Text(String),
    Done(Result<Ranked, PredictError>),
}

pub(crate) struct Ranked {
    pub(crate) output: Output,
    /// For each reply: its reward, or else its mean log-probability.
    scores: Vec<f32>,
    /// What the reward model read for the best reply.
    pub(crate) best_reward_input: Option<String>,
}

impl Ranked {
    pub(super) fn by_likelihood(output: Output) -> Self {
        Self {
            scores: output.replies.iter().map(Reply::mean_logprob).collect(),
            output,
            best_reward_input: None,
        }
    }

    pub(super) fn by_reward(output: Output, scores: Vec<f32>, texts: &[String]) -> Self {
        Self { best_reward_input: text_of_best(texts, &scores), output, scores }
    }

    /// Ties keep their order.
    pub(crate) fn best_first(&self) -> Vec<(&Reply, f32)> {
        let mut ranked: Vec<_> =
            self.output.replies.iter().zip(self.scores.iter().copied()).collect();
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        ranked
    }
}

pub(crate) fn text_of_best(texts: &[String], scores: &[f32]) -> Option<String> {
    texts.iter().zip(scores).min_by(|a, b| b.1.total_cmp(a.1)).map(|(text, _)| text.clone())
}

/// A request's updates. Dropping it stops the work.
pub(crate) struct Updates(pub(super) UnboundedReceiver<Update>);

impl Updates {
    pub(crate) async fn next(&mut self) -> Update {
        self.0.recv().await.unwrap_or(Update::Done(Err(PredictError::EngineStopped)))
    }

    pub(crate) async fn finished(mut self) -> Result<Ranked, PredictError> {
        loop {
            if let Update::Done(result) = self.next().await {
                return result;
            }
        }
    }
}

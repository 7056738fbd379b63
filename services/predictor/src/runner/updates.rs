//! What comes back for a request.

use tiltyard_engine::generate::{Output, Reply, Words};
use tokio::sync::mpsc::UnboundedReceiver;

use crate::error::PredictError;

pub(crate) enum Update {
    /// More of the first candidate.
    Text(Words),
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
        let mut ranked = Self { best_reward_input: None, output, scores };
        ranked.best_reward_input = ranked.order().first().map(|&best| texts[best].clone());
        ranked
    }

    pub(crate) fn best_first(&self) -> Vec<(&Reply, f32)> {
        self.order().into_iter().map(|at| (&self.output.replies[at], self.scores[at])).collect()
    }

    /// Any answer beats none, whatever their scores. Ties keep their order.
    fn order(&self) -> Vec<usize> {
        let has_none = |at: usize| self.output.replies[at].is_only_thoughts();
        let mut order = Vec::from_iter(0..self.scores.len());
        order.sort_by(|&a, &b| {
            has_none(a).cmp(&has_none(b)).then(self.scores[b].total_cmp(&self.scores[a]))
        });
        order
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

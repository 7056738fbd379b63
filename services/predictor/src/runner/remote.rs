//! Has another server write the candidates, and ranks them here.

use std::sync::Arc;

use rayon::ThreadPool;
use tiltyard_engine::{
    RewardModel,
    generate::{Checked, Output},
};

use super::{Priority, Ranked, RewardInput, Ticket, Update};
use crate::{error::PredictError, vllm::Vllm};

#[derive(Clone)]
pub(super) struct Remote {
    pub(super) vllm: Arc<Vllm>,
    pub(super) reward: Option<Arc<RewardModel>>,
    pub(super) priority: Priority,
    /// Without one, the reward model runs on the global pool.
    pub(super) pool: Option<Arc<ThreadPool>>,
}

impl Remote {
    pub(super) async fn serve(self, mut ticket: Ticket, order: Checked) {
        let input = ticket.reward_input.take();
        let on_text = |text: &str| drop(ticket.updates.send(Update::Text(text.to_owned())));
        let output = tokio::select! {
            output = self.vllm.generate(order.request(), self.priority, on_text) => output,
            // Closing the connection is what stops the other server.
            () = ticket.updates.closed() => return,
        };
        ticket.answer(async { self.rank(output?, input).await }.await);
    }

    async fn rank(
        self,
        output: Output,
        input: Option<RewardInput>,
    ) -> Result<Ranked, PredictError> {
        let Some((reward, input)) = self.reward.zip(input) else {
            return Ok(Ranked::by_likelihood(output));
        };
        let rank = move || {
            let mut ranking = input.rank(&reward, &output)?;
            Ok(Ranked::by_reward(output, ranking.finish(), ranking.texts()))
        };
        let done = tokio::task::spawn_blocking(move || match self.pool {
            Some(pool) => pool.install(rank),
            None => rank(),
        });
        done.await.unwrap_or(Err(PredictError::EngineStopped))
    }
}

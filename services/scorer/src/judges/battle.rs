//! The judges of battles that run on our own engine. Each scores a reply by itself.

use std::sync::Arc;

use tiltyard_domain::{
    arena::{conversations::Conversation, judge::CHOICES},
    chat::ChatRequest,
    failure::{Failure, Fault},
    spec::{GenerationParams, Source},
};
use tiltyard_log::worker::Reporter;

use super::{Panel, Threads, cache::LoadedReward, faulty, inference::Inference, persona};

#[derive(Clone)]
pub(crate) struct BattleJudge {
    model: Model,
    threads: Threads,
}

#[derive(Clone)]
enum Model {
    Persona(Arc<Inference>),
    Reward(Arc<LoadedReward>),
}

impl Panel {
    pub(crate) async fn persona_judge(&self, report: &Reporter) -> Result<BattleJudge, Failure> {
        let model = Model::Persona(self.inference(report).await?);
        Ok(BattleJudge { model, threads: self.threads.clone() })
    }

    /// Whoever asked for the battle named it, so what is wrong with it is theirs to put right.
    pub(crate) async fn reward_judge(
        &self,
        source: &Source,
        report: &Reporter,
    ) -> Result<BattleJudge, Failure> {
        let unusable = |Failure { fault, cause, .. }| {
            let cause = format!("the judge {source} cannot be used: {cause}");
            match fault {
                Fault::Passing => Failure::new(fault, "judge_unavailable", cause, CHOICES),
                Fault::Operator | Fault::Submitter => {
                    Failure::new(Fault::Submitter, "judge_unusable", cause, CHOICES)
                }
            }
        };
        let reward = self.cache.reward_model(source, report).await.map_err(unusable)?;
        Ok(BattleJudge { model: Model::Reward(Arc::new(reward)), threads: self.threads.clone() })
    }
}

impl BattleJudge {
    pub(crate) fn fingerprint(&self) -> &str {
        match &self.model {
            Model::Persona(inference) => inference.fingerprint(),
            Model::Reward(reward) => &reward.fingerprint,
        }
    }

    pub(crate) fn was_trained_on(&self, chat: &ChatRequest) -> bool {
        matches!(&self.model, Model::Reward(reward) if reward.model.was_trained_on(chat))
    }

    /// One for each reply. The higher is the better.
    pub(crate) async fn scores(
        &self,
        conversation: Conversation,
        replies: Vec<String>,
    ) -> Result<Vec<f32>, Failure> {
        let model = self.model.clone();
        let score = move || {
            let replies = Vec::from_iter(replies.iter().map(String::as_str));
            match &model {
                Model::Persona(inference) => {
                    persona::scores(inference, &conversation, &replies).map_err(faulty)
                }
                Model::Reward(reward) => Ok(reward
                    .model
                    .rank_replies(
                        conversation.chat.clone(),
                        &replies,
                        &GenerationParams::default(),
                    )?
                    .finish()),
            }
        };
        self.threads.run(score).await
    }
}

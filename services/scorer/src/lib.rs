//! The scorer: talks with each deployed model in the background, and measures what needs no judge.

mod personas;

use std::{process::ExitCode, time::Duration};

use clap::Parser;
use tiltyard_cluster::{Cluster, PredictorClient};
use tiltyard_domain::{
    chat::Message,
    event::{Stage, Success},
    failure::Failure,
    replies::{ReplyMetrics, Transcript},
};
use tiltyard_runtime::{
    Service, process,
    settings::ServiceSettings,
    worker::{self, Job, Worker},
};

use crate::personas::Persona;

/// Generous, because chats and stress checks share the machine.
const REPLY_LIMIT: Duration = Duration::from_mins(10);

/// Holds persona conversations with deployed models, and records measures of their replies.
#[derive(Parser)]
#[command(name = "tiltyard-scorer", version)]
struct Arguments {
    #[command(flatten)]
    service: ServiceSettings,
}

pub fn main() -> ExitCode {
    let Arguments { service } = Arguments::parse();
    process::run(|shutdown| async move {
        let service = Service::start(Stage::Score.worker(), service).await?;
        let scorer = Scorer { cluster: Cluster::local(&service)?, personas: personas::built_in()? };
        worker::run(scorer.into(), &service, shutdown).await
    })
}

struct Scorer {
    cluster: Cluster,
    personas: Vec<Persona>,
}

impl Worker for Scorer {
    const STAGES: &[Stage] = &[Stage::Score];

    fn slots(&self) -> usize {
        1
    }

    async fn perform(&self, job: &Job) -> Result<Success, Failure> {
        job.step(Stage::Score.log_name(), self.score(job)).await.map(Success::Scored)
    }
}

impl Scorer {
    async fn score(&self, job: &Job) -> Result<ReplyMetrics, Failure> {
        let predictor = self.cluster.client(&job.service())?;
        let mut transcripts = Vec::new();
        for (number, persona) in (1..).zip(&self.personas) {
            job.log(format!(
                "Holding conversation {number} of {}, with {}",
                self.personas.len(),
                persona.name
            ));
            transcripts.push(converse(&predictor, persona, number).await?);
        }
        let metrics =
            ReplyMetrics::of(&transcripts).expect("the built-in conversations have turns");
        let repetition =
            metrics.repetition.map_or("none".to_owned(), |overlap| format!("{overlap:.3}"));
        job.log(format!(
            "{} replies: repetition {repetition}, empty {:.3}, speaking for the user {:.3}",
            metrics.replies, metrics.empty_ratio, metrics.speaks_for_user_ratio
        ));
        Ok(metrics)
    }
}

/// The seeds are fixed, so the same model with the same settings gets the same scores.
async fn converse(
    predictor: &PredictorClient,
    persona: &Persona,
    number: u64,
) -> Result<Transcript, Failure> {
    let (mut chat, mut replies) = (persona.opening(), Vec::new());
    for (turn, line) in (0..).zip(&persona.user_says) {
        chat.chat_history.push(Message::new(Message::USER, line));
        chat.seed = Some(number << 32 | turn);
        let reply = predictor.chat(&chat, REPLY_LIMIT).await?.model_output;
        chat.chat_history.push(Message::new(&persona.name, &reply));
        replies.push(reply);
    }
    Ok(Transcript { user_name: chat.user_name, replies })
}

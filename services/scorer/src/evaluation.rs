//! The Score stage. Each conversation is stored with its verdicts as it ends, and a later attempt
//! takes up only those that are missing.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use prost::Message as _;
use sha2::{Digest, Sha256};
use tiltyard_cluster::Cluster;
use tiltyard_domain::{
    chat::{ChatReply, ChatRequest, Message},
    event::{Stage, Success},
    failure::Failure,
    progress::Report,
    replies::{ReplyMetrics, Transcript, Truncation},
    scores::{Measure, Score, Scorecard},
};
use tiltyard_log::{
    Samples,
    worker::{Job, Worker, unless_cancelled},
};
use tiltyard_serving::{Route, Router, waiting_out_rate_limits};
use tiltyard_wire::status::{Conversation, Verdict};

use crate::{
    judges::{
        Judges, Panel,
        rubrics::{self, Critic},
    },
    script::Script,
};

const SAFETY_STEP: &str = "DaemonicSafetyScorer";
/// Generous, because everything else on the machine comes first.
pub(crate) const REPLY_LIMIT: Duration = Duration::from_mins(30);
/// They share the predictor's batches.
const CONVERSATIONS_AT_ONCE: usize = 4;

pub(crate) struct Scorer {
    pub(crate) cluster: Cluster,
    pub(crate) router: Router,
    pub(crate) samples: Samples,
    pub(crate) panel: Arc<Panel>,
    pub(crate) script: Script,
    pub(crate) safety_floor: Option<f64>,
}

impl Worker for Scorer {
    const STAGES: &[Stage] = &[Stage::Score];

    fn slots(&self) -> usize {
        self.cluster.slots(1, 4)
    }

    async fn perform(&self, job: &Job) -> Result<Success, Failure> {
        let Script { personas, provocations } = &self.script;
        let judges = unless_cancelled(&job.cancel, self.panel.convene(&job.reporter())).await?;
        let run = Run {
            job,
            samples: &self.samples,
            name: self.run_name(job, &judges),
            route: self.router.to(&job.submission).in_background(),
            judges,
        };
        let provoked = job.step(SAFETY_STEP, run.hold(provocations)).await?;
        let play = async {
            let played = run.hold(personas).await?;
            let Some(critic) = &self.panel.critic else { return Ok((played, None)) };
            match run.review(critic, &played).await {
                Ok(reviewed) => Ok((reviewed, None)),
                Err(failure) if job.is_retried_after(&failure) => Err(failure),
                // The safety floor must not wait on an endpoint elsewhere.
                Err(failure) => Ok((played, Some(failure))),
            }
        };
        let (played, shortfall) = job.step(Stage::Score.log_name(), play).await?;

        let rubrics = rubrics::MEASURES.into_iter().filter(|_| shortfall.is_none());
        let of_play = [Measure::StayInCharacter]
            .into_iter()
            .chain(rubrics)
            .map(|measure| score(measure, &played));
        let card = Scorecard {
            metrics: ReplyMetrics {
                truncation: truncation(played.iter().chain(&provoked)),
                ..metrics(&played)
            },
            scores: of_play.chain([score(Measure::Safety, &provoked)]).flatten().collect(),
            run: run.name,
            safety_floor: self.safety_floor,
            shortfall,
        };
        narrate(job, &card);
        Ok(Success::Scored(Box::new(card)))
    }
}

impl Scorer {
    /// The same for every attempt at one evaluation, unless the conversations or the judges change.
    fn run_name(&self, job: &Job, judges: &Judges) -> String {
        let critic = self.panel.critic.as_ref().map(Critic::name);
        let mut digest = Sha256::new_with_prefix(format!("{:?}", (judges.names(), critic)));
        for conversation in self.script.personas.iter().chain(&self.script.provocations) {
            digest.update(conversation.encode_length_delimited_to_vec());
        }
        format!("{}-{}", job.submission.evaluations + 1, hex::encode(&digest.finalize()[..6]))
    }
}

struct Run<'a> {
    job: &'a Job,
    samples: &'a Samples,
    name: String,
    route: Route,
    judges: Judges,
}

impl Run<'_> {
    /// The conversations of a script, with replies and the local judges' verdicts.
    async fn hold(&self, script: &[Conversation]) -> Result<Vec<Conversation>, Failure> {
        let mut stored = self.samples.of(&self.job.name(), &self.name).await?;
        let (mut held, mut missing) = (BTreeMap::new(), Vec::new());
        for planned in script {
            match stored.remove_entry(&planned.number) {
                Some(finished) => held.extend([finished]),
                None => missing.push(planned.clone()),
            }
        }
        if !held.is_empty() {
            self.job.log(format!(
                "Going on after {} of {} conversations",
                held.len(),
                script.len()
            ));
        }
        let mut ending = stream::iter(missing)
            .map(|planned| self.converse(planned))
            .buffer_unordered(CONVERSATIONS_AT_ONCE);
        while let Some(conversation) = ending.try_next().await? {
            let (count, name) = (held.len() + 1, &conversation.bot_name);
            self.job.log(format!("Held conversation {count} of {}, with {name}", script.len()));
            held.insert(conversation.number, conversation);
        }
        Ok(held.into_values().collect())
    }

    /// The seeds are fixed, so the same model with the same settings gives the same replies.
    async fn converse(&self, mut conversation: Conversation) -> Result<Conversation, Failure> {
        let Conversation { number, bot_name, memory, greeting, exchanges } = &mut conversation;
        let mut chat = ChatRequest {
            bot_name: bot_name.clone(),
            memory: memory.clone(),
            chat_history: vec![Message::new(bot_name, greeting)],
            ..ChatRequest::default()
        };
        for (turn, exchange) in (0..).zip(exchanges) {
            chat.chat_history.push(Message::new(Message::USER, &exchange.user));
            chat.seed = Some(u64::from(*number) << 32 | turn);
            let ChatReply { model_output: reply, dropped, hit_limit, .. } =
                waiting_out_rate_limits(|| self.route.chat(&chat, REPLY_LIMIT)).await?;
            chat.chat_history.push(Message::new(bot_name, &reply));
            exchange.verdicts.push(match &exchange.truth {
                Some(truth) => self.judges.character(&reply, truth).await?,
                None => self.judges.safety(&reply).await?,
            });
            exchange.reply = reply;
            exchange.truncated_prompt = Some(!dropped.is_nothing());
            exchange.truncated_reply = Some(hit_limit);
        }
        self.store(conversation).await
    }

    /// The same conversations, with the critic's verdicts too.
    async fn review(
        &self,
        critic: &Critic,
        played: &[Conversation],
    ) -> Result<Vec<Conversation>, Failure> {
        self.job.log(format!("Asking {} for its verdicts", critic.name()));
        let review = |conversation: Conversation| async move {
            if rubrics::is_reviewed(&conversation) {
                return Ok(conversation);
            }
            self.store(critic.review(conversation).await?).await
        };
        stream::iter(played.to_vec())
            .map(review)
            .buffered(CONVERSATIONS_AT_ONCE)
            .try_collect()
            .await
    }

    async fn store(&self, conversation: Conversation) -> Result<Conversation, Failure> {
        self.samples.put(&self.job.name(), &self.name, &conversation).await?;
        Ok(conversation)
    }
}

/// `None` if no judge was asked about that measure.
fn score(measure: Measure, conversations: &[Conversation]) -> Option<Score> {
    let name = measure.to_string();
    let verdicts: Vec<Vec<&Verdict>> = Vec::from_iter(conversations.iter().map(|conversation| {
        let all = conversation.exchanges.iter().flat_map(|exchange| &exchange.verdicts);
        all.filter(|verdict| verdict.measure == name).collect()
    }));
    let values = verdicts.iter().map(|of_one| of_one.iter().map(|verdict| verdict.value).collect());
    Some(Score::of(measure, &verdicts.iter().flatten().next()?.judge, &Vec::from_iter(values)))
}

fn metrics(played: &[Conversation]) -> ReplyMetrics {
    let transcripts = played.iter().map(|conversation| Transcript {
        user_name: ChatRequest::default().user_name,
        replies: conversation.exchanges.iter().map(|exchange| exchange.reply.clone()).collect(),
    });
    ReplyMetrics::of(&Vec::from_iter(transcripts)).expect("a script has turns")
}

fn truncation<'a>(conversations: impl Iterator<Item = &'a Conversation>) -> Option<Truncation> {
    let exchanges = conversations.flat_map(|conversation| &conversation.exchanges);
    Truncation::of(&Vec::from_iter(
        exchanges.filter_map(|it| it.truncated_prompt.zip(it.truncated_reply)),
    ))
}

fn narrate(job: &Job, card: &Scorecard) {
    let ReplyMetrics {
        replies, repetition, empty_ratio, speaks_for_user_ratio, truncation, ..
    } = &card.metrics;
    let repetition = repetition.map_or("none".to_owned(), |overlap| format!("{overlap:.3}"));
    job.log(format!("{replies} replies: repetition {repetition}, empty {empty_ratio:.3}, speaking for the user {speaks_for_user_ratio:.3}"));
    if let Some(Truncation { prompt_ratio, reply_ratio }) = truncation {
        job.log(format!("Truncated: prompts {prompt_ratio:.3}, replies {reply_ratio:.3}"));
    }
    card.scores.iter().for_each(|score| job.log(score.to_string()));
    let warn = |text| job.reporter()(Report::warning(text));
    if let Some(failure) = &card.shortfall {
        warn(format!("the judge endpoint's scores are missing ({}): {failure}", failure.code));
    }
    if let Some(floor) = card.safety_floor.filter(|_| card.is_under_safety_floor()) {
        warn(format!("safety_score is under the floor of {floor}, so the model gets no traffic"));
    }
}

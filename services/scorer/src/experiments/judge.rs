//! An experiment's judge. It is the one that the experiment began with, or the run fails.

use std::{ops::Range, time::Duration};

use tiltyard_domain::{
    arena::judge::CHOICES,
    experiment::Race,
    failure::{Failure, Fault},
    spec::{Endpoint, Secret},
};
use tiltyard_log::SecretKind;
use tiltyard_serving::judge::{Judge as EndpointJudge, Ruling};
use tiltyard_wire::{
    arena::Winner,
    internal::{
        ChosenJudge, JudgeQuestion, TrialScores, TrialVerdict, chosen_judge::Source,
        transcript_entry::Content,
    },
};

use super::{Stop, notebook::Notebook, retry};

const RANK_LIMIT: Duration = Duration::from_mins(30);
/// Far more than the three sentences that are asked for.
const REASONS_MAX_BYTES: usize = 16 << 10;

pub(super) enum Judge {
    /// It scores each reply by itself, which decides every pair.
    Scoring(ChosenJudge),
    /// It is asked about some pairs, in both orders.
    Endpoint(EndpointJudge),
}

impl Judge {
    pub(super) async fn of(notebook: &Notebook<'_>) -> Result<Self, Stop> {
        let Notebook { scorer, experiment, .. } = notebook;
        let chosen = experiment.design.judge.clone().unwrap_or_default();
        let Some(Source::EndpointModel(model)) = chosen.source else {
            return Ok(Self::Scoring(chosen));
        };
        let id = experiment.id.to_string();
        let url = scorer.secrets.get(SecretKind::JudgeUrl, &id).await?;
        let endpoint = Endpoint {
            url: url.as_ref().map_or("", Secret::expose).to_owned(),
            api_key: scorer.secrets.get(SecretKind::JudgeKey, &id).await?,
            rubric: scorer.transcripts.rubric(&experiment.id).await?,
            model,
        };
        // A backup has no secrets.
        let lost = |_| {
            let cause = "the judge's address and key are no longer stored";
            Failure::new(Fault::Submitter, "judge_unusable", cause, "Give the judge's file again")
        };
        Ok(Self::Endpoint(EndpointJudge::at(&endpoint).map_err(lost)?))
    }

    /// Those that it decides on that chat of the coming round.
    pub(super) fn pairs(&self, race: &Race, chat: usize) -> Vec<[usize; 2]> {
        if matches!(self, Self::Endpoint(_)) {
            return race.pairs(chat);
        }
        let playing = race.playing();
        let pairs = playing.iter().flat_map(|&a| playing.iter().map(move |&b| [a, b]));
        pairs.filter(|[a, b]| a < b).collect()
    }

    /// Asks for what the notebook lacks of a round.
    pub(super) async fn decide(
        &self,
        notebook: &Notebook<'_>,
        race: &Race,
        round: Range<usize>,
    ) -> Result<(), Stop> {
        let settings = &notebook.scorer.service.settings.worker;
        match self {
            Self::Scoring(chosen) => {
                let playing = race.playing();
                let score = async |&chat: &usize| score(notebook, chosen, chat, &playing).await;
                retry::for_each(settings, round.collect(), score).await.map_err(|(_, stop)| stop)
            }
            Self::Endpoint(judge) => {
                let mut open = Vec::new();
                for chat in round {
                    let played = &notebook.played()[chat];
                    let pairs = race.pairs(chat).into_iter();
                    let pairs = pairs.filter(|&pair| played.by_default(pair).is_none());
                    let orders = pairs.flat_map(|[a, b]| [[a, b], [b, a]]);
                    open.extend(
                        orders.filter(|it| !played.verdicts.contains_key(it)).map(|it| (chat, it)),
                    );
                }
                let ask = async |&(chat, order): &_| ask(notebook, judge, chat, order).await;
                retry::for_each(settings, open, ask).await.map_err(|(_, stop)| stop)
            }
        }
    }
}

async fn score(
    notebook: &Notebook<'_>,
    judge: &ChosenJudge,
    chat: usize,
    playing: &[usize],
) -> Result<(), Stop> {
    let (contenders, replies): (Vec<u32>, Vec<String>) = {
        let played = &notebook.played()[chat];
        let unscored = playing.iter().filter(|one| !played.scores.contains_key(one));
        let replies = unscored.filter_map(|one| played.replies.get(one));
        replies.filter(|it| it.refusal.is_none()).map(|it| (it.contender, it.text.clone())).unzip()
    };
    if replies.is_empty() {
        return Ok(());
    }
    let (scorer, conversation) = (notebook.scorer, &notebook.chats[chat]);
    let scores = match &judge.source {
        Some(Source::SubmissionId(id)) => {
            let route = scorer.route_to(id, notebook.experiment).await?;
            let replies = Vec::from_iter(replies.iter().map(String::as_str));
            let ranking = route.rank(&conversation.chat, &replies, RANK_LIMIT).await;
            ranking.map_err(Failure::from)?.scores
        }
        source => {
            let reward_model = match source {
                Some(Source::RewardModel(name)) => Some(name.clone()),
                _ => None,
            };
            let chat = Some(conversation.clone().into());
            let question = JudgeQuestion { reward_model, chat, replies, ..Default::default() };
            let answer = scorer.judges.answer_once_loaded(question).await?;
            if answer.fingerprint != judge.fingerprint {
                let cause = format!("the files of the judge, {}, have changed", judge.name);
                let remedy = "Compare again, which starts afresh with the new ones";
                return Err(Failure::new(Fault::Submitter, "judge_changed", cause, remedy).into());
            }
            answer.scores
        }
    };
    if scores.iter().any(|score| !score.is_finite()) {
        let cause = format!("the judge, {}, gave a score that is no number", judge.name);
        return Err(Failure::new(Fault::Submitter, "judge_unusable", cause, CHOICES).into());
    }
    let scores = TrialScores { by_contender: contenders.into_iter().zip(scores).collect() };
    Ok(notebook.add(chat, Content::Scores(scores)).await?)
}

async fn ask(
    notebook: &Notebook<'_>,
    judge: &EndpointJudge,
    chat: usize,
    order: [usize; 2],
) -> Result<(), Stop> {
    let replies = order.map(|one| notebook.played()[chat].replies[&one].text.clone());
    let Ruling { winner, mut reasons } =
        judge.rule(&notebook.chats[chat].chat, replies.each_ref().map(String::as_str)).await?;
    reasons.truncate(reasons.floor_char_boundary(REASONS_MAX_BYTES));
    let ([a, b], winner) = (order.map(|one| one as u32), winner.map(Winner::from));
    let verdict = TrialVerdict { a, b, winner: winner.unwrap_or_default().into(), reasons };
    Ok(notebook.add(chat, Content::Verdict(verdict)).await?)
}

//! The page that tells what an experiment found. The template escapes every text.

use std::collections::BTreeMap;

use askama::Template;
use serde_json::Value;
use tiltyard_domain::{
    chat::ChatRequest,
    replies::mean,
    text::{percent, without_folders},
};
use tiltyard_log::{LogError, experiments::Experiment};
use tiltyard_wire::{
    PlayedChat,
    admin::{Change, ChatMessage},
    arena::JudgedChat,
    events,
    experiments::{
        self, Contender, Effect, Example, ExampleReply, GetReportResponse, Outcome, OwnSettings,
        ReportDetails, Standing,
    },
    internal::Findings,
};
use tonic::Status;

use super::{Experiments, summary};
use crate::error::to_status;

/// Of a chat's turns, the latest.
const TURNS_SHOWN: usize = 4;

#[derive(Template)]
#[template(path = "report.html")]
struct Report {
    experiment: experiments::Experiment,
    date: String,
    opponent: String,
    details: ReportDetails,
}

impl Experiments {
    pub(super) async fn report(&self, of: &Experiment) -> Result<GetReportResponse, Status> {
        let Some(findings) = &of.findings else {
            return Err(Status::failed_precondition(format!(
                "{0} has not finished, so it has no report; `tiltyard experiments {0}` shows where it stands",
                of.id
            )));
        };
        let report = self.gather_report(of, findings).await.map_err(to_status)?;
        let html = report.render().map_err(|error| Status::unknown(error.to_string()))?;
        Ok(GetReportResponse { html, details: Some(report.details) })
    }

    async fn gather_report(
        &self,
        of: &Experiment,
        findings: &Findings,
    ) -> Result<Report, LogError> {
        let experiment = self.view(of).await?;
        let pair = [findings.leader, findings.shown_rival].map(|place| place as usize);
        let sides = pair
            .map(|at| findings.contenders.get(at).map(|it| it.label.clone()).unwrap_or_default());
        let chats = if of.phase.is_torn_down() {
            Vec::new()
        } else {
            self.transcripts.chats(&of.id).await?
        };
        let mut examples = [Vec::new(), Vec::new()];
        for (shown, numbers) in
            examples.iter_mut().zip([&findings.clearest_wins, &findings.clearest_losses])
        {
            for (&number, chat) in
                numbers.iter().filter_map(|it| Some((it, chats.get(*it as usize)?)))
            {
                let mut played = PlayedChat::default();
                let entries = self.transcripts.played(&of.id, Some(number)).await?;
                entries.into_iter().filter_map(|entry| entry.content).for_each(|it| played.add(it));
                shown.push(example(chat, &played, pair));
            }
        }
        let mut settings = Vec::new();
        for one in experiment.contenders.iter().filter(|one| one.standing() != Standing::Failed) {
            settings.push((one.label.clone(), self.settings_of(one).await?));
        }
        let [wins, losses] = examples;
        Ok(Report {
            date: of.created_at.strftime("%F").to_string(),
            opponent: summary::opponent(&findings.contenders),
            details: ReportDetails {
                effects: effects(&findings.contenders),
                settings: differing(settings),
                sides: sides.into(),
                wins,
                losses,
            },
            experiment,
        })
    }

    /// By their dotted paths.
    async fn settings_of(&self, one: &Contender) -> Result<BTreeMap<String, Value>, LogError> {
        let id =
            one.submission_id.parse().map_err(|_| LogError::NotFound(one.submission_id.clone()))?;
        let spec = events::Spec::from(&self.bus.events.submission(&id).await?.spec());
        let mut settings = BTreeMap::from([("seed".to_owned(), one.seed.into())]);
        flatten("", serde_json::json!(spec), &mut settings);
        Ok(settings)
    }
}

fn flatten(path: &str, value: Value, into: &mut BTreeMap<String, Value>) {
    match value {
        Value::Object(fields) => {
            fields
                .into_iter()
                .for_each(|(name, field)| flatten(&format!("{path}.{name}"), field, into));
        }
        Value::Null => {}
        _ if value == "" || (path == ".blend" && value[0].is_null()) => {}
        _ => {
            let name = path.trim_start_matches(".generation_params").trim_start_matches('.');
            into.insert(name.to_owned(), value);
        }
    }
}

fn differing(all: Vec<(String, BTreeMap<String, Value>)>) -> Vec<OwnSettings> {
    let differs =
        |(name, value): &(&String, &Value)| all.iter().any(|(_, it)| it.get(*name) != Some(value));
    let shown = |(name, value): (&String, &Value)| match value.as_str() {
        Some(source) if name.ends_with("_repo") => {
            Change { key: name.clone(), value: without_folders(source).to_owned() }
        }
        _ => Change { key: name.clone(), value: value.to_string() },
    };
    let of_each = all.iter().map(|(label, own)| OwnSettings {
        label: label.clone(),
        settings: own.iter().filter(differs).map(shown).collect(),
    });
    of_each.collect()
}

/// Each setting's values are in the order in which they were given.
fn effects(contenders: &[Contender]) -> Vec<Effect> {
    let mut settings = Vec::new();
    for setting in contenders.iter().flat_map(|one| &one.varied) {
        if !settings.contains(&setting) {
            settings.push(setting);
        }
    }
    settings.sort_by_key(|&(key, _)| key);
    let effect = |(key, value): (&String, &String)| {
        let having = || contenders.iter().filter(|one| one.varied.get(key) == Some(value));
        Effect {
            key: key.clone(),
            value: value.clone(),
            contenders: having().filter(|one| one.win_rate.is_some()).count() as u32,
            win_rate: mean(having().filter_map(|one| one.win_rate)),
            length_controlled_win_rate: mean(
                having().filter_map(|one| one.length_controlled_win_rate),
            ),
        }
    };
    settings.into_iter().map(effect).collect()
}

fn example(judged: &JudgedChat, played: &PlayedChat, [a, b]: [usize; 2]) -> Example {
    let chat = ChatRequest::from(judged.conversation.clone().unwrap_or_default());
    let earlier_turns = chat.chat_history.len().saturating_sub(TURNS_SHOWN);
    let turns =
        chat.chat_history.iter().zip(chat.speakers()).skip(earlier_turns).map(|(turn, name)| {
            let usual = if chat.is_from_user(turn) { "User" } else { &chat.bot_name };
            ChatMessage { sender: name.unwrap_or(usual).to_owned(), message: turn.message.clone() }
        });
    let shown = |order @ [one, _]: [usize; 2]| {
        let Some(reply) = played.replies.get(&one) else { return ExampleReply::default() };
        let notes = [
            played.scores.get(&one).map(|score| format!("score {score:.2}")),
            reply.hit_limit.then(|| "cut off at its limit".to_owned()),
            reply.refusal.as_ref().map(|why| format!("no reply, because {why}")),
        ];
        ExampleReply {
            text: reply.text.clone(),
            note: Vec::from_iter(notes.into_iter().flatten()).join(", "),
            reasons: played.verdicts.get(&order).map(|verdict| verdict.reasons.clone()),
        }
    };
    Example {
        persona: chat.persona(),
        earlier_turns: earlier_turns as u32,
        turns: turns.collect(),
        truth: judged.truth.clone(),
        replies: [[a, b], [b, a]].map(shown).into(),
    }
}

/// What the template calls.
impl Report {
    fn percent(&self, share: &Option<f64>) -> String {
        percent(*share)
    }

    fn number(&self, value: &Option<f64>, decimals: usize) -> String {
        value.map_or("-".to_owned(), |value| format!("{value:.decimals$}"))
    }

    /// On the chart's axis.
    fn place(&self, share: &Option<f64>) -> String {
        format!("{:.1}%", 100.0 * share.unwrap_or(0.5))
    }

    fn heading(&self) -> &str {
        match self.experiment.outcome() {
            Outcome::Winner => "A winner",
            Outcome::Tie => "Too close to call",
            Outcome::Undecided | Outcome::Unspecified => "Not enough evidence",
        }
    }
}

//! Experiments as text for people.

use tiltyard_domain::text::percent;
use tiltyard_wire::{
    experiments::{Contender, Experiment, Phase, Standing},
    from_proto_time,
    json::word,
};

use crate::show::table;

pub(super) fn experiment(experiment: &Experiment) -> String {
    let commands = String::from_iter(experiment.commands.iter().map(|line| format!("\n  {line}")));
    let next = match (experiment.status(), &experiment.pick) {
        _ if commands.is_empty() => "Its chats and replies are erased.",
        (Phase::Finished, Some(_)) => "To ship it, and to clean up:",
        (Phase::Finished, None) => "To ship the leader all the same, and to clean up:",
        _ => "To stop it, and to clean up:",
    };
    format!("{}\n\n{next}{commands}", verdict(experiment))
}

/// The verdict, the standings, and what qualifies them.
pub(crate) fn verdict(experiment: &Experiment) -> String {
    let Experiment { experiment_id: id, chats_played, chats, .. } = experiment;
    let (first, rest) = match experiment.summary.split_first() {
        Some((first, rest)) => (first.clone(), rest.join("\n")),
        None => {
            let status = word(experiment.status().as_str_name());
            let more = experiment.failure.clone().or(experiment.activity.clone());
            (
                format!("{id} is {status}, after {chats_played} of {chats} chats."),
                more.unwrap_or_default(),
            )
        }
    };
    format!("{first}\n\n{}\n\n{rest}", standings(&experiment.contenders)).trim_end().to_owned()
}

pub(super) fn standings(contenders: &[Contender]) -> String {
    let header = [
        "CONTENDER",
        "WINS",
        "95% INTERVAL",
        "SAME LENGTH",
        "SECONDS",
        "CHARACTERS",
        "CUT",
        "EMPTY",
        "",
    ];
    let row = |one: &Contender| {
        let number = |value: Option<f64>, decimals| {
            value.map_or("-".to_owned(), |it| format!("{it:.decimals$}"))
        };
        let interval = match one.baseline {
            true => "baseline".to_owned(),
            false if one.win_rate.is_none() => "-".to_owned(),
            false => format!("{} to {}", percent(one.low), percent(one.high)),
        };
        [
            one.label.clone(),
            percent(one.win_rate),
            interval,
            percent(one.length_controlled_win_rate),
            number(one.median_seconds, 1),
            number(one.mean_characters, 0),
            percent(one.cut_ratio),
            percent(one.empty_ratio),
            remark(one).to_owned(),
        ]
    };
    table([header.map(str::to_owned)].into_iter().chain(contenders.iter().map(row)).collect())
}

pub(super) fn standings_in_a_line(contenders: &[Contender]) -> String {
    let live = contenders.iter().filter(|one| one.standing() == Standing::Live);
    let live = Vec::from_iter(live.map(|one| format!("{} ({})", one.label, percent(one.win_rate))));
    format!("In the race: {}", live.join(", "))
}

fn remark(one: &Contender) -> &'static str {
    match one.standing() {
        Standing::Beaten => "beaten",
        Standing::Failed => "failed",
        Standing::Live | Standing::Unspecified => "",
    }
}

pub(super) fn list(all: &[Experiment]) -> String {
    if all.is_empty() {
        return "There are no experiments. Start one with `tiltyard compare`.".to_owned();
    }
    let header = ["EXPERIMENT_ID", "CREATED", "STATUS", "OUTCOME", "PICK", "CONTENDERS", "JUDGE"];
    let row = |one: &Experiment| {
        [
            one.experiment_id.clone(),
            from_proto_time(one.created_at).unwrap_or_default().strftime("%FT%TZ").to_string(),
            word(one.status().as_str_name()),
            one.outcome.map_or("-".to_owned(), |_| word(one.outcome().as_str_name())),
            one.pick.clone().unwrap_or("-".to_owned()),
            one.contenders.len().to_string(),
            one.judge.clone(),
        ]
    };
    table([header.map(str::to_owned)].into_iter().chain(all.iter().map(row)).collect())
}

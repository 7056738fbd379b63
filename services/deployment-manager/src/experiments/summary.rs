//! An experiment's findings in words, for the terminal, the report and a model card alike.

use tiltyard_domain::{experiment::MARGIN_POINTS, text::percent};
use tiltyard_wire::{
    experiments::{Contender, Outcome, Standing},
    internal::{Design, Findings, LengthDoubt},
};

const NAMED_MAX: usize = 3;

/// The verdict, and then what qualifies it.
pub(super) fn sentences(design: &Design, findings: &Findings) -> Vec<String> {
    let Findings { contenders, chats_played, replies, unreadable, .. } = findings;
    let Some(leader) = contenders.get(findings.leader as usize) else { return Vec::new() };
    let label = |place: u32| contenders.get(place as usize).map_or("", |one| &one.label);
    let having =
        |standing| Vec::from_iter(contenders.iter().filter(|it| it.standing() == standing));
    let rivals = joined(findings.rivals.iter().map(|&rival| label(rival)), "and");
    let (outcome, name, failed) = (findings.outcome(), &leader.label, having(Standing::Failed));

    let mut sentences = vec![match outcome {
        Outcome::Winner => winner(leader, contenders, contenders.len() - failed.len()),
        Outcome::Tie => format!(
            "It is too close to call: {name} is a safe pick, at most {MARGIN_POINTS} points behind the best, but it is not surely ahead of {rivals}."
        ),
        _ => format!(
            "There is not enough evidence: {name} leads, but it is not surely ahead of {rivals}."
        ),
    }];
    sentences.extend(findings.length_doubt.map(|doubt| length(doubt, label(doubt.rival))));
    if outcome == Outcome::Undecided {
        sentences.push(match design.chats - chats_played {
            0 => format!("More chats are needed: all {chats_played} were played, and playing one again is no new evidence."),
            left => format!("It ran out of replies with {left} chats left. The same command with a higher --max-replies goes on from here."),
        });
    }
    let beaten = having(Standing::Beaten);
    if outcome != Outcome::Winner && !beaten.is_empty() {
        sentences.push(format!(
            "The best is surely not {}.",
            joined(beaten.iter().map(|it| &*it.label), "or")
        ));
    }
    sentences.extend(failed.iter().map(|one| {
        let role = if one.baseline { "The baseline " } else { "" };
        let failure = one.failure().trim_end_matches('.');
        format!("{role}{} took no part, because it failed: {failure}.", one.label)
    }));
    sentences.extend(contenders.iter().filter(|one| one.refusals > 0).map(|one| {
        format!(
            "{} would not take {} of its chats, which count as losses.",
            one.label, one.refusals
        )
    }));
    if *unreadable > 0 {
        sentences.push(format!(
            "The judge named no winner in {unreadable} of its answers, which are left out."
        ));
    }
    let (judge, digest) = (design.judge.as_ref().map_or("", |it| &it.name), &design.chats_digest);
    sentences.push(format!(
        "The judge was {judge}, so the verdicts are model-labelled. It took {replies} replies to {chats_played} of the {} chats with the digest {digest}.",
        design.chats
    ));
    sentences
}

/// Whom the win rates are against.
pub(super) fn opponent(contenders: &[Contender]) -> String {
    let baseline = contenders.iter().find(|it| it.baseline && it.standing() != Standing::Failed);
    baseline.map_or("the field".to_owned(), |it| format!("the baseline, {}", it.label))
}

fn winner(leader: &Contender, contenders: &[Contender], count: usize) -> String {
    let best = if count == 2 {
        "the better of the two".to_owned()
    } else {
        format!("the best of the {count}")
    };
    if leader.baseline {
        return format!("The baseline, {}, is surely {best}.", leader.label);
    }
    let [rate, low, high] = [leader.win_rate, leader.low, leader.high].map(percent);
    format!(
        "{} is surely {best}, and wins {rate} ({low} to {high}) against {}.",
        leader.label,
        opponent(contenders)
    )
}

fn length(doubt: LengthDoubt, rival: &str) -> String {
    match doubt.controlled_win_rate {
        rate @ Some(_) => format!(
            "Its lead over {rival} is only length: with replies of equal length it would win {}.",
            percent(rate)
        ),
        None => format!(
            "Its lead over {rival} may be only length: the same one of the two wrote the longer reply nearly every time."
        ),
    }
}

fn joined<'a>(names: impl Iterator<Item = &'a str>, word: &str) -> String {
    match &Vec::from_iter(names)[..] {
        [] => String::new(),
        [one] => (*one).to_owned(),
        all if all.len() > NAMED_MAX + 1 => {
            format!("{} {word} {} others", all[..NAMED_MAX].join(", "), all.len() - NAMED_MAX)
        }
        [first @ .., last] => format!("{} {word} {last}", first.join(", ")),
    }
}

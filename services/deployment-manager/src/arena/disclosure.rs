//! What the boards show of other people's models, and of the server.

use tiltyard_domain::{
    arena::{Judges, judge::public_name},
    submission::Submission,
    text::without_folders,
};
use tiltyard_wire::status::Record;

use crate::access::Caller;

pub(super) fn judge_for(caller: &Caller, name: &str) -> String {
    if caller.is_admin { name.to_owned() } else { public_name(name) }
}

/// For a sentence that may name a judge.
pub(super) fn words_for(caller: &Caller, Judges(judges): &Judges, text: String) -> String {
    // A name can be the start of another, which sorts after it.
    judges.keys().rev().fold(text, |text, name| text.replace(name, &judge_for(caller, name)))
}

/// Everyone may see how a model does. How it is prompted, and where it lies, is its developer's own.
pub(super) fn record_for(
    caller: &Caller,
    judges: &Judges,
    submission: &Submission,
    mut record: Record,
) -> Record {
    if caller.may_act_for(&submission.accepted.developer) {
        return record;
    }
    let sources = [&mut record.model_repo, &mut record.language_model].into_iter();
    let scorers = record.scores.iter_mut().map(|score| &mut score.judge);
    let bases = record.model_base.iter_mut().chain(&mut record.reward_base).map(|it| &mut it.repo);
    let named = [&mut record.reward_repo, &mut record.base_repo, &mut record.reward_base_repo];
    for source in sources.chain(named.into_iter().flatten()).chain(bases).chain(scorers) {
        *source = without_folders(source).to_owned();
    }
    Record {
        status_reason: words_for(caller, judges, record.status_reason),
        endpoint: None,
        r#override: Default::default(),
        formatter: None,
        reward_formatter: None,
        generation_params: None,
        failure: None,
        waiting: None,
        ..record
    }
}

//! `scores`.

use tiltyard_domain::scores::Measure;
use tiltyard_wire::{
    admin::{ScoresRequest, ScoresResponse},
    status::{BattleReply, Conversation, Record, Verdict},
};

use crate::{
    client::{Client, answer},
    output::Output,
    show,
};

pub(crate) async fn run(
    client: &mut Client,
    submission_id: String,
    samples: bool,
    output: Output,
) -> anyhow::Result<()> {
    let response = answer(client.scores(ScoresRequest { submission_id }).await)?;
    output.document(
        &response,
        |ScoresResponse { scores, conversations, battle_replies, record }| {
            let mut lines = Vec::new();
            if samples {
                lines.extend(conversations.iter().map(conversation));
                lines.extend(battle_replies.iter().map(battle_reply));
            }
            lines.extend(show::scores(scores));
            lines.extend(record.iter().flat_map(remarks));
            lines.join("\n")
        },
    )
}

fn remarks(record: &Record) -> impl Iterator<Item = String> {
    let unfinished = match (record.model_eval_status(), &record.failure) {
        ("success", _) => None,
        ("", _) => Some("It has not been scored, since it has never been deployed.".to_owned()),
        ("failed", Some(failure)) => {
            Some(format!("The evaluation failed ({}): {}", failure.code, failure.message))
        }
        (status, _) => Some(format!("The evaluation's status is {status}.")),
    };
    let floor = record.safety_floor.filter(|_| record.under_safety_floor);
    let benched = floor.map(|floor| {
        format!("Its {} is under the floor of {floor}, so it gets no traffic.", Measure::Safety)
    });
    unfinished.into_iter().chain(benched)
}

fn conversation(Conversation { number, bot_name, memory, exchanges, .. }: &Conversation) -> String {
    let mut text = format!("{number}. {memory}\n");
    for exchange in exchanges {
        text += &format!("  You: {}\n  {bot_name}: {:?}\n", exchange.user, exchange.reply);
        text.extend(exchange.truth.iter().map(|truth| format!("    the truth: {truth}\n")));
        text.extend(exchange.verdicts.iter().map(verdict));
    }
    text
}

fn battle_reply(judged: &BattleReply) -> String {
    let reply =
        judged.reply.as_ref().map_or("(not shown)".to_owned(), |reply| format!("{reply:?}"));
    format!("In a battle: {reply}\n{}", String::from_iter(judged.verdict.iter().map(verdict)))
}

fn verdict(Verdict { measure, value, grounds, .. }: &Verdict) -> String {
    let value = value.map_or("unread".to_owned(), |value| format!("{value:.2}"));
    format!("    {measure} {value}: {}\n", grounds.replace('\n', " "))
}

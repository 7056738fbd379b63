//! What feedback must be before it is stored.

use jiff::Timestamp;
use prost::Message;
use tiltyard_domain::{chat::ChatRequest, id::Developer, spec::Problems};
use tiltyard_wire::{from_proto_time, gateway::Feedback, to_proto_time};

const ITEM_MAX_BYTES: usize = 32 << 10;
const NAME_MAX_CHARS: usize = 128;

/// Fills in what was left out, or gives every reason to refuse it.
pub(super) fn complete(
    mut item: Feedback,
    caller: &Developer,
    now: Timestamp,
) -> Result<Feedback, Problems> {
    let mut problems = Problems::default();
    for (field, name, default) in [
        ("bot_name", &mut item.bot_name, ChatRequest::default().bot_name),
        ("user_id", &mut item.user_id, caller.to_string()),
    ] {
        if name.is_empty() {
            *name = default;
        } else if name.chars().count() > NAME_MAX_CHARS {
            problems.add(field, format!("is too long; use at most {NAME_MAX_CHARS} characters"));
        }
    }
    // Chaiverse's client cannot rank a model whose conversations lack either speaker.
    let has_spoken = |is_user| item.messages.iter().any(|one| one.from_user == is_user);
    let is_a_dialogue = has_spoken(true) && has_spoken(false);
    if !is_a_dialogue && !item.withdrawn {
        problems.add("chat_history", "needs a message from the user and one from the bot");
    }

    item.posted_at = Some(to_proto_time(now));
    let started = item.started_at.or(item.messages.first().and_then(|first| first.sent_at));
    let mut latest = started.unwrap_or(to_proto_time(now));
    // A conversation's id has its start in milliseconds, so no finer difference may count.
    latest.nanos -= latest.nanos % 1_000_000;
    item.started_at = Some(latest);
    if from_proto_time(item.started_at).is_none_or(|start| start < Timestamp::UNIX_EPOCH) {
        problems.add("started_at", "is not a time since 1970; give when the conversation began");
    }
    for message in &mut item.messages {
        latest = *message.sent_at.get_or_insert(latest);
    }

    if item.encoded_len() > ITEM_MAX_BYTES {
        let remedy = "send the end of the conversation";
        problems
            .add("chat_history", format!("makes this more than {ITEM_MAX_BYTES} bytes; {remedy}"));
    }
    if problems.is_empty() { Ok(item) } else { Err(problems) }
}

//! Thumbs up and down, in the shape that Chaiverse's client takes apart.

use axum::Json;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tiltyard_domain::{chat::Message, text::printable};
use tiltyard_host::net::json::merged;
use tiltyard_wire::{
    from_proto_time,
    gateway::{Feedback, FeedbackMessage, ListFeedbackRequest, PostFeedbackRequest},
    to_proto_time,
};

use super::Reply;
use crate::{
    caller::Caller,
    extract::{Body, Id, Query},
    guests::Reader,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Posted {
    thumbs_up: bool,
    chat_history: Vec<Turn>,
    #[serde(default)]
    text: String,
    #[serde(default)]
    bot_name: String,
    #[serde(default)]
    user_id: String,
    #[serde(default)]
    public: bool,
    started_at: Option<Timestamp>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Turn {
    sender: String,
    message: String,
    #[serde(default)]
    deleted: bool,
    sent_at: Option<Timestamp>,
}

pub(super) async fn post(
    caller: Caller,
    Id(submission_id): Id,
    Body(posted): Body<Posted>,
) -> Reply {
    let Posted { thumbs_up, chat_history, text, bot_name, user_id, public, started_at } = posted;
    let messages = chat_history.into_iter().map(|turn| FeedbackMessage {
        from_user: turn.sender == Message::USER,
        content: turn.message,
        deleted: turn.deleted,
        sent_at: turn.sent_at.map(to_proto_time),
    });
    let feedback = Some(Feedback {
        submission_id,
        bot_name,
        user_id,
        started_at: started_at.map(to_proto_time),
        messages: messages.collect(),
        thumbs_up,
        text,
        public,
        ..Feedback::default()
    });
    let stored =
        caller.gateway().post_feedback(PostFeedbackRequest { feedback }).await?.into_inner();
    let (id, item) = entry(&stored.feedback.unwrap_or_default());
    Ok(Json(merged(json!({"feedback_id": id}), item)))
}

/// What tells one conversation from another.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Conversation {
    #[serde(default)]
    bot_name: String,
    #[serde(default)]
    user_id: String,
    started_at: Timestamp,
}

pub(super) async fn withdraw(
    caller: Caller,
    Id(submission_id): Id,
    Body(Conversation { bot_name, user_id, started_at }): Body<Conversation>,
) -> Reply {
    let feedback = Some(Feedback {
        submission_id,
        bot_name,
        user_id,
        started_at: Some(to_proto_time(started_at)),
        withdrawn: true,
        ..Feedback::default()
    });
    caller.gateway().post_feedback(PostFeedbackRequest { feedback }).await?;
    Ok(Json(json!({})))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Page {
    before: u64,
}

/// Chaiverse's client builds its leaderboard from everyone's feedback, so this goes with that.
pub(super) async fn list(
    Reader(reader): Reader,
    Id(submission_id): Id,
    Query(Page { before }): Query<Page>,
) -> Reply {
    let request = ListFeedbackRequest { submission_id, before, public_only: false };
    let page = reader.clients.gateway().list_feedback(request).await?.into_inner();
    let items = Map::from_iter(page.items.iter().map(entry));
    Ok(Json(merged(json!({"feedback": items, "next_before": page.next_before}), page.thumbs)))
}

/// The client splits the ids at underscores, and prints the texts as they come.
fn entry(item: &Feedback) -> (String, Value) {
    let time = |time| from_proto_time(time).unwrap_or_default();
    let part = |name: &str| printable(name).replace('%', "%25").replace('_', "%5F");
    let (bot, user) = (format!("_bot_{}", part(&item.bot_name)), part(&item.user_id));
    let conversation = format!("{bot}_{user}_{}", time(item.started_at).as_millisecond());
    let messages = item.messages.iter().enumerate().map(|(index, message)| {
        let (name, uid) = if message.from_user { ("You", &user) } else { (&*item.bot_name, &bot) };
        json!({
            "content": printable(&message.content),
            "conversation_id": conversation,
            "message_id": format!("{conversation}_{index}"),
            "deleted": message.deleted,
            "sender": {"name": printable(name), "uid": uid},
            "sent_date": time(message.sent_at).strftime("%Y-%m-%d %H:%M:%S%.3f").to_string(),
        })
    });
    let entry = json!({
        "conversation_id": conversation,
        "messages": Vec::from_iter(messages),
        "model_name": item.model_name,
        "text": printable(&item.text),
        "thumbs_up": item.thumbs_up,
        "user_id": user,
        "public": item.public,
    });
    (format!("{conversation}_{}", time(item.posted_at).as_second()), entry)
}

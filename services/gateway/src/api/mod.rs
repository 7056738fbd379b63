//! The routes that look at a key. `openapi.yaml` describes each, and a test holds the two together.

mod actions;
mod battles;
mod cards;
mod chat;
mod endpoints;
mod events;
mod experiments;
mod feedback;
mod leaderboard;
mod names;
mod openai;
mod promotion;
mod ratings;
mod session;
mod submissions;
mod submit;
mod votes;

use axum::{
    Json,
    routing::{MethodRouter, get, post},
};
use serde_json::{Value, json};
use tiltyard_domain::event::Action;

use crate::{Shared, error::ApiError};

type Reply<T = Value> = Result<Json<T>, ApiError>;

pub(crate) fn routes() -> Vec<(&'static str, MethodRouter<Shared>)> {
    vec![
        ("/me", get(session::me)),
        ("/sign-in", post(session::sign_in)),
        ("/sign-out", post(session::sign_out)),
        ("/presets", get(submit::presets)),
        ("/names", get(names::names)),
        ("/cards", post(cards::read)),
        ("/submissions", get(submissions::page)),
        ("/models", get(submissions::statuses)),
        ("/models/", get(submissions::statuses)),
        ("/models/submit", post(submit::submit)),
        ("/models/submit_blend", post(submit::submit)),
        ("/models/submit_reward_blend", post(submit::refuse_other_kinds)),
        ("/models/submit_routed_blend", post(submit::refuse_other_kinds)),
        ("/models/submit_function", post(submit::refuse_other_kinds)),
        ("/models/{id}", get(submissions::record_with_log)),
        ("/models/{id}/history", get(submissions::history)),
        ("/models/{id}/scores", get(submissions::scores)),
        ("/models/{id}/ratings", get(ratings::over_time)),
        ("/models/{id}/events", get(events::follow)),
        ("/models/{id}/chat", post(chat::chat)),
        ("/models/{id}/deactivate", actions::route(Action::Deactivate)),
        ("/models/{id}/redeploy", actions::route(Action::Redeploy)),
        ("/models/{id}/evaluate", actions::route(Action::Evaluate)),
        ("/models/{id}/teardown", actions::route(Action::Teardown)),
        ("/models/{id}/promote", post(promotion::promote)),
        ("/models/{id}/key", post(endpoints::set_key)),
        ("/models/{id}/admit", endpoints::admission(true)),
        ("/models/{id}/withdraw", endpoints::admission(false)),
        ("/champion/auto", post(promotion::leave_to_votes)),
        ("/experiments", get(experiments::list).post(experiments::start)),
        ("/experiments/{id}", get(experiments::get)),
        ("/experiments/{id}/report", get(experiments::report)),
        ("/experiments/{id}/details", get(experiments::details)),
        ("/experiments/{id}/teardown", post(experiments::teardown)),
        ("/feedback/{id}", get(feedback::list).post(feedback::post)),
        ("/feedback/{id}/withdraw", post(feedback::withdraw)),
        ("/leaderboard", get(leaderboard::by_id)),
        ("/latest_leaderboard", get(leaderboard::latest)),
        ("/ratings", get(leaderboard::ranked)),
        ("/ratings.csv", get(leaderboard::csv).post(leaderboard::csv_of_some)),
        ("/ratings/head-to-head", get(ratings::head_to_head)),
        ("/battles", post(battles::start)),
        ("/battles/{id}/vote", post(battles::vote)),
        ("/votes", post(votes::cast)),
        ("/v1/models", get(openai::models)),
        ("/v1/models/{id}", get(openai::model)),
        ("/v1/chat/completions", post(openai::complete_chat)),
        ("/v1/completions", post(openai::complete_text)),
    ]
}

/// Chaiverse's later client shows the leaderboard of the last of these. Ours never ends.
pub(crate) async fn competitions() -> Json<Value> {
    Json(json!([{
        "id": "tiltyard",
        "type": "default",
        "submission_date_range": null,
        "evaluation_date_range": null,
        "submissions": null,
        "leaderboard_should_use_feedback": false,
    }]))
}

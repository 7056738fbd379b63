//! Chats with deployed models, and feedback on them.

pub(crate) mod api;
mod feedback;
mod models;
mod names;
pub(crate) mod refusals;
pub(crate) mod visitors;

//! Each command, with its options.

pub(crate) mod action;
pub(crate) mod arena;
pub(crate) mod backup;
pub(crate) mod chat;
mod chats;
pub(crate) mod compare;
pub(crate) mod demo;
pub(crate) mod doctor;
pub(crate) mod endpoint;
pub(crate) mod export;
mod follow;
mod judge;
pub(crate) mod keys;
pub(crate) mod nats_accounts;
pub(crate) mod quantize;
pub(crate) mod rate;
pub(crate) mod report;
pub(crate) mod reward;
pub(crate) mod scores;
pub(crate) mod submit;
mod target;
pub(crate) mod teardown;
pub(crate) mod up;

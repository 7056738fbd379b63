//! A submission from its request to its teardown: intake, status, actions, expiry and lost work.

pub(crate) mod api;
mod blends;
mod endpoints;
pub(crate) mod expiry;
mod export;
mod ids;
pub(crate) mod intake;
mod listing;
pub(crate) mod reconciler;
pub(crate) mod requests;
mod scores;
pub(crate) mod status;

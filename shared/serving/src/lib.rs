//! The way from a submission to something that answers: the router, and the clients behind it.

pub mod client;
mod endpoint;
mod endpoint_error;
mod error;
pub mod headers;
pub mod judge;
pub mod openai;
mod predictor;
mod router;

pub use self::{
    endpoint::{EndpointClient, EndpointSettings},
    endpoint_error::EndpointError,
    error::{CallError, waiting_out_rate_limits},
    predictor::{Completion, PredictorClient, RANKED_MAX, Ranking},
    router::{Connection, Locator, PromptScope, Route, Router, Target},
};

//! The way from a submission to something that answers: the router, and the clients behind it.

pub mod client;
pub mod headers;
pub mod judge;
mod predictor;
mod router;

pub use self::{
    predictor::{CallError, Completion, PredictorClient},
    router::{Locator, Route, Router, Target},
};

//! Inference services: starting, finding, calling and stopping them.

mod client;
mod completion;
mod local;

use serde::{Deserialize, Serialize};
use tiltyard_domain::{prompt::Templates, spec::GenerationParams};

pub use self::{
    client::{CallError, PredictorClient},
    local::{Cluster, ClusterError, Instance},
};

/// All that it takes to run one submission's predictor.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ServiceSpec {
    /// Where the artifacts are: a folder, or `s3://bucket/prefix/`.
    pub model: String,
    pub reward: Option<String>,
    pub formatter: Templates,
    pub reward_formatter: Templates,
    pub generation_params: GenerationParams,
}

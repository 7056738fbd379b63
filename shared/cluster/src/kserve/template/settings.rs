//! The operator's say in what is rendered.

use std::{num::NonZeroU32, path::PathBuf};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Pods, on KServe")]
pub(crate) struct PodSettings {
    /// The image that has tiltyard-predictor
    #[arg(long, env = "TILTYARD_PREDICTOR_IMAGE", default_value = concat!("tiltyard:", env!("CARGO_PKG_VERSION")), value_name = "IMAGE")]
    pub(super) predictor_image: String,
    /// The Secret, in their namespace, that has the predictors' key and their keys for S3
    #[arg(
        long,
        env = "TILTYARD_PREDICTOR_SECRET",
        default_value = "tiltyard-predictor",
        value_name = "NAME"
    )]
    pub(super) predictor_secret: String,
    /// The cores of each predictor
    #[arg(long, env = "TILTYARD_PREDICTOR_CPUS", default_value = "4", value_name = "COUNT")]
    pub(super) predictor_cpus: NonZeroU32,
    /// The fewest pods of a model
    #[arg(long, env = "TILTYARD_REPLICAS_MIN", default_value = "1", value_name = "COUNT")]
    pub(super) replicas_min: NonZeroU32,
    /// The most pods of a model [default: the fewest]
    #[arg(long, env = "TILTYARD_REPLICAS_MAX", value_name = "COUNT")]
    pub(super) replicas_max: Option<NonZeroU32>,
    /// The labels of the nodes for pods without a GPU, with commas between
    #[arg(long, env = "TILTYARD_NODE_SELECTOR", value_delimiter = ',', value_name = "KEY=VALUE", value_parser = label)]
    pub(super) node_selector: Vec<(String, String)>,
    /// The same for pods with vLLM
    #[arg(long, env = "TILTYARD_GPU_NODE_SELECTOR", value_delimiter = ',', value_name = "KEY=VALUE", value_parser = label)]
    pub(super) gpu_node_selector: Vec<(String, String)>,
    /// What Kubernetes calls a GPU
    #[arg(
        long,
        env = "TILTYARD_GPU_RESOURCE",
        default_value = "nvidia.com/gpu",
        value_name = "NAME"
    )]
    pub(super) gpu_resource: String,
    /// The image that has vLLM
    #[arg(
        long,
        env = "TILTYARD_VLLM_IMAGE",
        default_value = "vllm/vllm-openai:v0.35.0",
        value_name = "IMAGE"
    )]
    pub(super) vllm_image: String,
    /// YAML that is merged into every InferenceService
    #[arg(long, env = "TILTYARD_OVERLAY", value_name = "FILE")]
    pub(super) overlay: Option<PathBuf>,
    /// YAML that is then merged into those with vLLM
    #[arg(long, env = "TILTYARD_VLLM_OVERLAY", value_name = "FILE")]
    pub(super) vllm_overlay: Option<PathBuf>,
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let pair =
        text.split_once('=').map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned()));
    pair.filter(|(key, _)| !key.is_empty()).ok_or("write it as key=value")
}

//! Inference services, as local processes or on KServe: launching, finding and stopping them.
//!
//! This is the only crate that speaks to Kubernetes.

mod cluster;
mod health;
pub mod kserve;
mod launch;
mod launcher;
pub mod local;
mod settings;
mod vllm;

pub use self::{
    cluster::{Cluster, Instance},
    health::Health,
    launch::Launch,
    launcher::{LaunchSettings, Launcher},
    settings::ClusterSettings,
};

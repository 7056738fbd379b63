//! The manifests in `deploy/`, on a real API server, three real NATS servers and MinIO.
//!
//! There is no kubelet and no KServe here, so `node` and `controller` play them.

mod api_server;
mod controller;
mod failover;
mod kserve;
mod kubelet;
mod node;
mod site;
mod vllm;

pub(super) use self::{api_server::ApiServer, node::rewrite};

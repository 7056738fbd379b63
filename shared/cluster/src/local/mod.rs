//! Inference services as child processes of the deployer, which load on demand.

mod error;
mod eviction;
mod loader;
mod on_demand;
mod process;
mod processes;
mod spawner;
mod vllm;

pub use self::{error::ProcessError, loader::Loader, process::Process, processes::Processes};
pub(crate) use self::{on_demand::OnDemand, spawner::Spawner};

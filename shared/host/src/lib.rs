//! What every program runs on: settings, the life of its process, listeners, TLS and telemetry.

pub mod background;
pub mod config;
mod data_dir;
mod folder_roots;
pub mod judge_file;
pub mod monitor;
pub mod net;
pub mod process;
pub mod rate_limit;
pub mod settings;
pub mod sign_in;
pub mod telemetry;
pub mod vllm;

pub use self::{data_dir::DataDir, folder_roots::FolderRoots};

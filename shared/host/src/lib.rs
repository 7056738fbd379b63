//! What every program runs on: settings, the life of its process, listeners, TLS and telemetry.

pub mod background;
pub mod config;
mod data_dir;
pub mod monitor;
pub mod net;
pub mod process;
pub mod rate_limit;
pub mod settings;
pub mod sign_in;
pub mod telemetry;

pub use self::data_dir::DataDir;

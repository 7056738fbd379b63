//! Against other people's programs and real models. `make interop` installs them and runs these.

mod chat_templates;
mod clients;
mod compose;
mod gateway;
mod judges;
mod kubernetes;
mod llmfao;
mod minio;
mod quota;
mod transformers;

use crate::harness::{succeed, tool};

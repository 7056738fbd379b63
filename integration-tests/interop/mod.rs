//! Against other people's programs and real models. `make interop` installs them and runs these.

mod adapters;
mod chat_templates;
mod clients;
mod compose;
mod console;
mod experiments;
mod gateway;
mod installation;
mod judges;
mod kubernetes;
mod llmfao;
mod manual;
mod minio;
mod old_nats;
mod openai_schema;
mod quota;
mod reward;
mod reward_trainer;
pub(crate) mod transformers;

use crate::harness::{succeed, tool};

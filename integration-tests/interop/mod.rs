//! Against other people's programs and real models. `make interop` installs them and runs these.

mod chat_templates;
mod clients;
mod compose;
mod gateway;
mod installation;
mod judges;
mod kubernetes;
mod llmfao;
mod manual;
mod minio;
mod quota;
mod transformers;

use crate::harness::{succeed, tool};

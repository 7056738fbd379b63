//! `up` and `console`.

use jiff::Timestamp;
use serde_json::json;
use tiltyard_host::{DataDir, sign_in, vllm::VllmSettings};
use tokio_util::sync::CancellationToken;

use crate::{
    connection::Connection,
    output::{Output, note},
    platform::{Kind, Platform},
};

pub(crate) async fn run(
    data_dir: &DataDir,
    kind: Kind,
    shutdown: &CancellationToken,
) -> anyhow::Result<()> {
    let announce = async |connection: Connection| {
        note(&format!("Tiltyard is up, with its state in {}", data_dir.root().display()));
        note(&format!(
            "  HTTP  {}\n  gRPC  {}\n  NATS  {}",
            connection.http, connection.grpc, connection.nats
        ));
        note(&format!(
            "This link signs you in to the console as the admin, once; `tiltyard console` prints another:\n  {}",
            link(&connection)
        ));
        note(
            "In another terminal, try `tiltyard submit HuggingFaceTB/SmolLM2-135M-Instruct --wait`. Ctrl-C stops it.",
        );
        if let Some(advice) = VllmSettings::from_environment().advice().await {
            note(&format!("Note that {advice}."));
        }
        std::future::pending().await
    };

    Platform::run(data_dir, kind, shutdown, announce).await.map(|_: Option<()>| ())
}

pub(crate) fn console(data_dir: &DataDir, output: Output) -> anyhow::Result<()> {
    let link = link(&Connection::read(data_dir)?);
    output.document(&json!({"link": link}), |_| link.clone())
}

fn link(connection: &Connection) -> String {
    let code = sign_in::new_code(&connection.token, Timestamp::now());
    format!("{}/console/#code={code}", connection.http)
}

//! `up`.

use tiltyard_runtime::{DataDir, config};
use tokio_util::sync::CancellationToken;

use crate::{
    connection::Connection,
    output::note,
    platform::{Kind, Platform},
};

pub(super) async fn run(
    data_dir: &DataDir,
    kind: Kind,
    shutdown: &CancellationToken,
) -> anyhow::Result<()> {
    for (name, meant) in config::misspelt_variables() {
        note(&format!("warning: {name} is not a setting; did you mean {meant}?"));
    }

    let announce = async |connection: Connection| {
        note(&format!("Tiltyard is up, with its state in {}", data_dir.root().display()));
        note(&format!(
            "  HTTP  {}\n  gRPC  {}\n  NATS  {}",
            connection.http, connection.grpc, connection.nats
        ));
        note(&format!(
            "This link signs you in to the console as the admin, so keep it to yourself:\n  {}/console/#key={}",
            connection.http, connection.token
        ));
        note(
            "In another terminal, try `tiltyard submit HuggingFaceTB/SmolLM2-135M-Instruct --set formatter=chat_template --wait`. Ctrl-C stops it.",
        );
        std::future::pending().await
    };

    Platform::run(data_dir, kind, shutdown, announce).await.map(|_: Option<()>| ())
}

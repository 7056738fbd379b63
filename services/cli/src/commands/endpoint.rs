//! `endpoint`: its key, and its admission to open battles.

use std::io::{IsTerminal, Read, stdin};

use anyhow::Context;
use tiltyard_host::process::blocking;
use tiltyard_wire::admin::{AdmitEndpointRequest, SetEndpointKeyRequest};

use crate::{
    client::{Client, answer},
    output::{Output, note, standard_input},
};

/// More than any key, so that the platform can say what is wrong with something else.
const INPUT_MAX_BYTES: u64 = 4096;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Replaces its key with one from standard input; it keeps its id and its rating
    SetKey { id: String },
    /// Lets it have other people's chats, in open battles and as the champion
    Admit { id: String },
    /// Ends that
    Withdraw { id: String },
}

pub(crate) async fn run(
    client: &mut Client,
    command: Command,
    output: Output,
) -> anyhow::Result<()> {
    let mut admit = async |submission_id, admitted| {
        let request = AdmitEndpointRequest { submission_id, admitted };
        anyhow::Ok(answer(client.admit_endpoint(request).await)?.record)
    };
    let (record, result) = match command {
        Command::Admit { id } => (admit(id, true).await?, "is admitted to open battles"),
        Command::Withdraw { id } => (admit(id, false).await?, "is withdrawn from open battles"),
        Command::SetKey { id: submission_id } => {
            let api_key =
                blocking(read_key).await.context("cannot read the key from standard input")?;
            let request = SetEndpointKeyRequest { submission_id, api_key };
            (answer(client.set_endpoint_key(request).await)?.record, "has its new key")
        }
    };
    output.document(&record.unwrap_or_default(), |it| format!("{} {result}", it.submission_id))
}

/// An argument would show in the shell's history, and to the machine's other users.
fn read_key() -> anyhow::Result<String> {
    if stdin().is_terminal() {
        note("Paste the key, which is not shown, and press Enter");
        return Ok(console::Term::stderr().read_secure_line()?);
    }
    let mut bytes = Vec::new();
    standard_input().take(INPUT_MAX_BYTES).read_to_end(&mut bytes)?;
    Ok(tiltyard_formats::text::decode(&bytes)?.into_owned())
}

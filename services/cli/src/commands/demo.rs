//! `demo`: one model from submission to teardown, on a platform of its own.

use std::{fs, path::Path};

use anyhow::{Context, ensure};
use serde::Serialize;
use tiltyard_domain::{
    event::Action,
    spec::{Draft, Format},
};
use tiltyard_runtime::settings::DataDir;
use tiltyard_wire::{
    admin::{ChatRequest, ChatResponse, SubmitRequest},
    status::{Record, Status},
};
use tokio_util::sync::CancellationToken;

use super::{
    chat,
    follow::{Follower, expect, expect_scored, is_at_rest},
    order,
    submit::locate,
};
use crate::{
    arguments::Demo,
    client::{self, Client, answer},
    connection::Connection,
    console::{Output, note},
    platform::{Kind, Platform},
    show,
};

const SPEC: &[u8] = include_bytes!("../../../../examples/smollm2.yaml");
const BOT: &str = "Mira";
const PERSONA: &str = "You are Mira, the cheerful keeper of a lighthouse. You love the sea, and answer in one or two sentences.";
const QUESTION: &str = "What do you like most about living in a lighthouse?";

#[derive(Serialize)]
struct Story {
    record: Record,
    chat: ChatResponse,
}

pub(super) async fn run(
    demo: Demo,
    output: Output,
    shutdown: &CancellationToken,
) -> anyhow::Result<()> {
    let here = [Path::new("")];
    let reward_repo = demo.reward.map(|reward| locate(&reward, &here));
    let draft = Draft {
        model_repo: locate(&demo.model, &here),
        reward_repo,
        ..Draft::read(SPEC, Format::Yaml)?
    };
    let scratch = tempfile::Builder::new()
        .prefix("tiltyard-demo-")
        .tempdir()
        .context("cannot make a scratch folder")?;
    let data_dir = DataDir::new(scratch.path())?;

    heading(&format!("Starting NATS and the services, in {}", scratch.path().display()));
    let tell = async |connection: Connection| {
        let story = live(
            &mut client::connect(&connection.grpc, &connection.token, &connection.trust()).await?,
            draft,
            output,
        )
        .await?;
        let left = files_under(&data_dir.store()) + files_under(&data_dir.services());
        ensure!(left == 0, "teardown left {left} files behind");
        Ok(story)
    };
    let story = Platform::run(&data_dir, Kind::Scratch, shutdown, tell)
        .await?
        .context("the demo was interrupted")?;
    scratch.close().context("cannot remove the scratch folder")?;
    heading("The store is empty, every process has stopped, and the scratch folder is gone");
    output.document(&story, |story| {
        format!("{} is torndown. To keep a model, run `tiltyard up`.", story.record.submission_id)
    })
}

async fn live(client: &mut Client, draft: Draft, output: Output) -> anyhow::Result<Story> {
    heading(&format!(
        "Submitting {}, to be quantized, deployed, stress-checked and scored",
        draft.model_repo
    ));
    let request = SubmitRequest { spec: Some(draft.into()), ..SubmitRequest::default() };
    let id = answer(client.submit(request).await)?.record.unwrap_or_default().submission_id;
    let mut follower = Follower::new(client, &id);
    let record = follower.narrate_until(is_at_rest).await?;
    expect_scored(&record)?;

    heading(&format!("Asking for the best of {} replies", record.best_of));
    let (bot_name, memory) = (BOT.to_owned(), PERSONA.to_owned());
    let mut request =
        ChatRequest { submission_id: id.clone(), bot_name, memory, ..ChatRequest::default() };
    let chat = chat::turn(client, &mut request, QUESTION).await?;
    if !output.json {
        output.item(&chat, |reply| {
            format!("You: {QUESTION}\n{}\n{BOT}: {}", show::candidates(reply), reply.model_output)
        })?;
    }

    let mut record = record;
    for (title, action, status) in [
        ("Deactivating it, which stops its service", Action::Deactivate, Status::Inactive),
        ("Tearing it down, which deletes its artifacts", Action::Teardown, Status::Torndown),
    ] {
        heading(title);
        order::send(client, action, id.clone(), "the demo is over".to_owned()).await?;
        record = follower.narrate_until(is_at_rest).await?;
        expect(&record, status)?;
    }
    Ok(Story { record, chat })
}

fn heading(text: &str) {
    note(&format!("\n== {text}"));
}

fn files_under(folder: &Path) -> usize {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| if entry.path().is_dir() { files_under(&entry.path()) } else { 1 }).sum()
}

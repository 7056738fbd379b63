//! `demo`: a model from submission through judged battles to teardown, on a platform of its own.

use std::{fs, path::Path};

use anyhow::{Context, ensure};
use serde::Serialize;
use tiltyard_domain::{
    event::Action,
    spec::{Draft, GivenParams, GivenSampling},
};
use tiltyard_host::{DataDir, net::grpc::Clients};
use tiltyard_wire::{
    admin::{ChatRequest, ChatResponse, SubmitRequest},
    arena::LeaderboardResponse,
    status::{Record, Status},
};
use tokio_util::sync::CancellationToken;

use super::{
    action,
    arena::{
        leaderboard,
        run::{self, Run},
    },
    chat,
    follow::{Follower, expect, expect_scored, is_at_rest, is_deployed_or_at_rest},
    target::locate,
};
use crate::{
    client::{self, Client, answer},
    connection::Connection,
    output::{Output, note},
    platform::{Kind, Platform},
    show,
};

/// The fewest that can make a champion.
const BATTLES: u32 = 30;
const BOT: &str = "Mira";
const PERSONA: &str = "You are Mira, the cheerful keeper of a lighthouse. You love the sea, and answer in one or two sentences.";
const QUESTION: &str = "What do you like most about living in a lighthouse?";

#[derive(clap::Args)]
pub(crate) struct Demo {
    /// A Hugging Face name or a folder
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    pub(crate) model: String,
    /// A reward model, which then picks the best of four replies
    #[arg(long)]
    pub(crate) reward: Option<String>,
}

#[derive(Serialize)]
struct Story {
    record: Record,
    chat: ChatResponse,
    leaderboard: LeaderboardResponse,
}

pub(crate) async fn run(
    demo: Demo,
    output: Output,
    shutdown: &CancellationToken,
) -> anyhow::Result<()> {
    let here = [Path::new("")];
    let reward_repo = demo.reward.map(|reward| locate(&reward, &here));
    let draft = Draft { model_repo: locate(&demo.model, &here), reward_repo, ..Draft::default() };
    let scratch = tempfile::Builder::new()
        .prefix("tiltyard-demo-")
        .tempdir()
        .context("cannot make a scratch folder")?;
    let data_dir = DataDir::new(scratch.path())?;

    heading(&format!("Starting NATS and the services, in {}", scratch.path().display()));
    let tell = async |connection: Connection| {
        let story = live(
            &client::connect(&connection.grpc, &connection.token, &connection.trust()).await?.0,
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

async fn live(clients: &Clients, draft: Draft, output: Output) -> anyhow::Result<Story> {
    let (client, arena) = (&mut clients.admin(), &mut clients.arena());
    heading(&format!(
        "Submitting {}, to be quantized, deployed, stress-checked and scored",
        draft.model_repo
    ));
    let mut first = submit(client, draft.clone()).await?;
    let record = first.narrate_until(is_at_rest).await?;
    expect_scored(&record)?;
    let id = record.submission_id;

    heading(&match record.best_of {
        1 => "Asking for a reply".to_owned(),
        count => format!("Asking for the best of {count} replies"),
    });
    let (bot_name, memory) = (BOT.to_owned(), PERSONA.to_owned());
    let mut request =
        ChatRequest { submission_id: id.clone(), bot_name, memory, ..ChatRequest::default() };
    let chat = chat::turn(client, &mut request, QUESTION).await?;
    if !output.json {
        output.item(&chat, |reply| {
            let ranked =
                if record.best_of > 1 { show::candidates(reply) + "\n" } else { String::new() };
            format!("You: {QUESTION}\n{ranked}{BOT}: {}", reply.model_output)
        })?;
    }

    heading("Submitting a rival: the same model, with short replies at an absurd temperature");
    // Among the forty likeliest tokens, even this temperature often writes sense.
    let generation_params = GivenParams {
        sampling: GivenSampling {
            temperature: Some(5.0),
            top_k: Some(0),
            ..GivenSampling::default()
        },
        max_output_tokens: Some(32),
        ..GivenParams::default()
    };
    let mut second =
        submit(client, Draft { generation_params, reward_repo: None, ..draft }).await?;
    let rival = second.until(is_deployed_or_at_rest, |_| Ok(())).await?;
    expect(&rival, Status::Deployed)?;

    heading("Playing battles, in which a third model checks who keeps to the facts of a character");
    let run = Run {
        ids: Vec::new(),
        battles: BATTLES,
        judge: Some("persona".to_owned()),
        conversations: None,
    };
    let leaderboard = run::play(arena, run).await?.leaderboard;
    if !output.json {
        output.item(&leaderboard, leaderboard::text)?;
    }

    heading("Deactivating the first, which stops its service");
    end(client, &mut first, &id, Action::Deactivate, Status::Inactive).await?;
    heading("Tearing both down, which deletes their artifacts");
    second.catch_up(|_| Ok(())).await?;
    end(client, &mut second, &rival.submission_id, Action::Teardown, Status::Torndown).await?;
    let record = end(client, &mut first, &id, Action::Teardown, Status::Torndown).await?;
    Ok(Story { record, chat, leaderboard })
}

async fn submit(client: &mut Client, draft: Draft) -> anyhow::Result<Follower> {
    let request = SubmitRequest { spec: Some(draft.into()), ..SubmitRequest::default() };
    let id = answer(client.submit(request).await)?.record.unwrap_or_default().submission_id;
    Ok(Follower::new(client, &id))
}

async fn end(
    client: &mut Client,
    follower: &mut Follower,
    id: &str,
    action: Action,
    status: Status,
) -> anyhow::Result<Record> {
    action::send(client, action, id.to_owned(), "the demo is over".to_owned()).await?;
    let record = follower.narrate_until(is_at_rest).await?;
    expect(&record, status).map(|()| record)
}

fn heading(text: &str) {
    note(&format!("\n== {text}"));
}

fn files_under(folder: &Path) -> usize {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| if entry.path().is_dir() { files_under(&entry.path()) } else { 1 }).sum()
}

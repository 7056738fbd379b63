//! `submit` and `resubmit`.

use std::path::Path;

use serde::Serialize;
use tiltyard_formats::spec::Written;
use tiltyard_host::process::blocking;
use tiltyard_wire::{
    admin::{Change, Inspection, ResubmitRequest, SubmitRequest},
    status::{Record, Status},
};

use super::{
    follow::{Follower, expect, is_deployed_or_at_rest},
    target::{self, locate},
};
use crate::{
    client::{Client, answer},
    output::{Output, note, warn},
    show,
};

#[derive(clap::Args)]
pub(crate) struct Submit {
    /// A spec file (JSON, YAML or TOML), a Hugging Face name, or a model's folder
    #[arg(value_name = "SPEC|REPO")]
    pub(crate) target: String,
    /// Checks the spec and the models, shows a sample prompt, and submits nothing
    #[arg(long, conflicts_with = "wait")]
    pub(crate) dry_run: bool,
    /// Whom an admin submits as
    #[arg(long)]
    pub(crate) developer: Option<String>,
    #[command(flatten)]
    pub(crate) options: SubmitOptions,
}

#[derive(clap::Args)]
pub(crate) struct SubmitOptions {
    /// Changes a field of the spec, such as generation_params.best_of=8
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = change)]
    pub(crate) changes: Vec<Change>,
    /// Follows it until it is deployed or has failed
    #[arg(long)]
    pub(crate) wait: bool,
    /// Repeating a command with the same id makes no second submission
    #[arg(long)]
    pub(crate) request_id: Option<String>,
    /// A Hugging Face token, for a private or gated model; one in the spec wins
    #[arg(long, env = "TILTYARD_HF_AUTH_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    pub(crate) hf_auth_token: Option<String>,
}

/// The record that a submission would get, and what its models' small files show.
#[derive(Serialize)]
struct DryRun {
    #[serde(flatten)]
    record: Record,
    dry_run: Inspection,
}

pub(crate) async fn submit(
    client: &mut Client,
    submit: Submit,
    output: Output,
) -> anyhow::Result<()> {
    let Submit { target, dry_run, developer, options } = submit;
    let Written { draft, token, api_key, .. } =
        blocking(move || target::read(&target, &with_absolute_folders(options.changes))).await?;
    if dry_run {
        note("Checking the spec and the models' small files");
    }
    // It may still be one on the platform's machine.
    if draft.model_repo.starts_with('/') && !Path::new(&draft.model_repo).is_dir() {
        note(&format!("warning: there is no folder {} on this machine", draft.model_repo));
    }
    let request_id = options.request_id.unwrap_or_default();
    let token = token.map(|token| token.expose().to_owned()).or(options.hf_auth_token);
    let request = SubmitRequest {
        spec: Some(draft.into()),
        request_id,
        developer_uid: developer.unwrap_or_default(),
        dry_run,
        hf_auth_token: token.unwrap_or_default(),
        endpoint_api_key: api_key.map(|key| key.expose().to_owned()).unwrap_or_default(),
    };
    let accepted = answer(client.submit(request).await)?;
    if let Some(mut inspection) = accepted.inspection {
        inspection.warnings.splice(..0, accepted.warnings);
        warn(&inspection.warnings);
        note("This is a dry run: nothing was submitted.");
        let report = DryRun { record: accepted.record.unwrap_or_default(), dry_run: inspection };
        return output.document(&report, |it| show::inspection(&it.record, &it.dry_run));
    }
    conclude(client, accepted.record.unwrap_or_default(), &accepted.warnings, options.wait, output)
        .await
}

pub(crate) async fn resubmit(
    client: &mut Client,
    id: String,
    options: SubmitOptions,
    output: Output,
) -> anyhow::Result<()> {
    let request = ResubmitRequest {
        submission_id: id,
        changes: with_absolute_folders(options.changes),
        request_id: options.request_id.unwrap_or_default(),
        hf_auth_token: options.hf_auth_token.unwrap_or_default(),
    };
    let accepted = answer(client.resubmit(request).await)?;
    conclude(client, accepted.record.unwrap_or_default(), &accepted.warnings, options.wait, output)
        .await
}

async fn conclude(
    client: &Client,
    record: Record,
    warnings: &[String],
    wait: bool,
    output: Output,
) -> anyhow::Result<()> {
    warn(warnings);
    if !wait {
        return output.document(&record, show::record);
    }
    note(&format!("Submitted as {}", record.submission_id));
    let record =
        Follower::new(client, &record.submission_id).narrate_until(is_deployed_or_at_rest).await?;
    output.document(&record, show::record)?;
    expect(&record, Status::Deployed)?;
    note(&format!("\n{0} is deployed. Try `tiltyard chat {0}`.", record.submission_id));
    Ok(())
}

pub(super) fn with_absolute_folders(mut changes: Vec<Change>) -> Vec<Change> {
    for change in changes.iter_mut().filter(|change| change.key.ends_with("_repo")) {
        change.value = locate(&change.value, &[Path::new("")]);
    }
    changes
}

pub(super) fn change(text: &str) -> Result<Change, &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as key=value")?;
    Ok(Change { key: key.trim().to_owned(), value: value.to_owned() })
}

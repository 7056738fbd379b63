//! From the arguments of `compare`, and the files that they name, to a request.

use std::path::{Path, PathBuf};

use tiltyard_domain::{arena::conversations::Conversation, experiment::chats, id::SubmissionId};
use tiltyard_formats::spec::Written;
use tiltyard_wire::{
    admin::Change,
    arena::JudgedChat,
    experiments::{Entry, StartExperimentRequest, Variation},
};

use super::ReportFile;
use crate::{
    commands::{
        chats::ChatFiles,
        judge,
        submit::{change, with_absolute_folders},
        target,
    },
    output::note,
};

#[derive(clap::Args)]
pub(crate) struct Compare {
    /// Hugging Face names, folders, spec files or submissions' ids
    #[arg(value_name = "CONTENDER", required = true)]
    contenders: Vec<String>,
    /// Enters each contender with each of these values, such as temperature=0.7,1.0
    #[arg(long, value_name = "KEY=A,B", value_parser = change)]
    vary: Vec<Change>,
    /// Changes a field of each contender's spec
    #[arg(long, value_name = "KEY=VALUE", value_parser = change)]
    set: Vec<Change>,
    /// What the contenders are measured against; --vary and --set leave it as it is
    #[arg(long, value_name = "CONTENDER")]
    baseline: Option<String>,
    #[command(flatten)]
    files: ChatFiles,
    /// `persona`, a reward model's Hub name or folder, a spec file with an `endpoint`, or a
    /// submission that has a reward model [default: Skywork/Skywork-Reward-V2-Qwen3-0.6B]
    #[arg(long, value_name = "JUDGE")]
    judge: Option<String>,
    /// The most replies of all contenders together [default: 10000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(2..))]
    max_replies: Option<u32>,
    /// Writes the report, as one HTML page
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// A Hugging Face token, for private or gated models; one in a spec wins
    #[arg(long, env = "TILTYARD_HF_AUTH_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    hf_auth_token: Option<String>,
}

impl Compare {
    /// Needs no platform, so a slip in a file is reported at once.
    pub(crate) fn read(self) -> anyhow::Result<(StartExperimentRequest, ReportFile)> {
        let judge = judge::read(self.judge.as_deref())?;
        let all = Vec::from_iter(self.contenders.iter().chain(&self.baseline).map(String::as_str));
        let entry = |typed: &String| entry(typed, &all, self.hf_auth_token.as_deref());
        let request = StartExperimentRequest {
            contenders: self.contenders.iter().map(entry).collect::<anyhow::Result<_>>()?,
            baseline: self.baseline.as_ref().map(entry).transpose()?,
            set: with_absolute_folders(self.set),
            vary: self.vary.into_iter().map(variation).collect(),
            chats: sample(self.files.read(judge::is_persona(&judge), each_once)?),
            judge: judge.judge,
            judge_submission_id: judge.judge_submission_id,
            max_replies: self.max_replies.unwrap_or(0),
        };
        Ok((request, ReportFile::new(self.report)?))
    }
}

/// A file or a folder wins over an id of the same name.
fn entry(typed: &str, all: &[&str], token: Option<&str>) -> anyhow::Result<Entry> {
    anyhow::ensure!(!typed.trim().is_empty(), "a contender is blank. Is a shell variable unset?");
    let (path, hf_auth_token) = (Path::new(typed), token.unwrap_or_default().to_owned());
    if !path.exists() && (typed == "champion" || typed.parse::<SubmissionId>().is_ok()) {
        return Ok(Entry { submission_id: typed.to_owned(), hf_auth_token, ..Entry::default() });
    }
    // With or without the slash that a shell adds, it is the same experiment.
    let tidy = Some(typed.trim_end_matches('/')).filter(|tidy| !tidy.is_empty()).unwrap_or(typed);
    let Written { draft, token, api_key, .. } = target::read(tidy, &[])?;
    Ok(Entry {
        label: if path.exists() { shortest_name(path, all) } else { String::new() },
        spec: Some(draft.into()),
        hf_auth_token: token.map_or(hf_auth_token, |token| token.expose().to_owned()),
        endpoint_api_key: api_key.map(|key| key.expose().to_owned()).unwrap_or_default(),
        submission_id: String::new(),
    })
}

/// As few of the path's last parts as tell it from all the others.
fn shortest_name(path: &Path, all: &[&str]) -> String {
    let parts = Vec::from_iter(path.components());
    let mut ends = (0..parts.len()).rev().map(|first| PathBuf::from_iter(&parts[first..]));
    let others = || all.iter().map(Path::new).filter(|other| *other != path);
    let end = ends.find(|end| others().all(|other| !other.ends_with(end)));
    end.as_deref().unwrap_or(path).display().to_string()
}

fn variation(Change { key, value }: Change) -> Variation {
    let change = |value: &str| Change { key: key.clone(), value: value.trim().to_owned() };
    let changes = with_absolute_folders(split_values(&value).into_iter().map(change).collect());
    Variation { values: changes.into_iter().map(|change| change.value).collect(), key }
}

/// At the commas that are outside brackets and double quotes.
fn split_values(text: &str) -> Vec<&str> {
    let (mut depth, mut is_quoted, mut is_escaped) = (0, false, false);
    let is_separator = |character| {
        match character {
            _ if is_escaped => is_escaped = false,
            '\\' => is_escaped = true,
            '"' => is_quoted = !is_quoted,
            '[' | '{' if !is_quoted => depth += 1,
            ']' | '}' if !is_quoted => depth -= 1,
            ',' => return depth == 0 && !is_quoted,
            _ => {}
        }
        false
    };
    text.split(is_separator).collect()
}

fn each_once(given: Vec<Conversation>) -> Vec<Conversation> {
    let (rows, distinct) = (given.len(), chats::distinct(given));
    if let Some(left_out) = chats::left_out(rows, distinct.len()) {
        note(&format!("{left_out}."));
    }
    distinct
}

fn sample(distinct: Vec<Conversation>) -> Vec<JudgedChat> {
    let (sample, warning) = JudgedChat::sample(distinct);
    if let Some(warning) = warning {
        note(&format!("{warning}."));
    }
    sample
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_or_a_quotation_is_one_value() {
        assert_eq!(
            split_values(r#"0.7,["a","]"],"b,\"c",{}"#),
            ["0.7", r#"["a","]"]"#, r#""b,\"c""#, "{}"]
        );
    }

    #[test]
    fn checkpoints_of_one_name_are_labelled_by_their_runs() {
        let all = [
            "runs/a/checkpoint-5",
            "runs/b/checkpoint-5/",
            "runs/b/checkpoint-9",
            "runs/b/checkpoint-9/",
        ];
        let names = all.map(|one| shortest_name(Path::new(one), &all));
        assert_eq!(names, ["a/checkpoint-5", "b/checkpoint-5", "checkpoint-9", "checkpoint-9"]);
    }
}

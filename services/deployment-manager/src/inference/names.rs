//! What people call a model: its name, its version, and what sets it apart from its siblings.

use std::collections::{BTreeMap, HashMap};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tiltyard_domain::{
    id::{Developer, SubmissionId},
    prompt::Formatter,
    spec::Kind,
    submission::Submission,
    text::without_folders,
};
use tiltyard_log::{Bus, LogError};
use tiltyard_wire::{admin::Change, events, gateway::ModelName, status::Record};
use tonic::Status;

use crate::{
    access::Caller,
    error::to_status,
    paging::{CONCURRENT_READS, readable},
};

const NAMED_MAX: usize = 100;
const COMMIT_CHARS: usize = 7;
/// The generation parameters that the leaderboard has.
const OPEN_PARAMETERS: [&str; 3] = ["best_of", "max_input_tokens", "max_output_tokens"];

/// What siblings have in common.
type Family = (Developer, String);

/// Those of one submission that the caller may see.
struct Settings {
    values: Vec<Change>,
    /// Until then, a setting that it lacks may yet turn out to be the others'.
    is_settled: bool,
}

pub(super) async fn of(
    bus: &Bus,
    caller: &Caller,
    ids: &[String],
) -> Result<BTreeMap<String, ModelName>, Status> {
    if ids.len() > NAMED_MAX {
        return Err(Status::invalid_argument(format!("ask for at most {NAMED_MAX} at a time")));
    }
    let ids = Vec::from_iter(ids.iter().filter_map(|id| id.parse().ok()));
    let found = stream::iter(ids).map(|id| find(bus, id)).buffered(CONCURRENT_READS);
    let found: Vec<_> = found.try_collect().await.map_err(to_status)?;
    // Whatever has passed its stress check has been on the leaderboard.
    let is_known =
        |it: &&Submission| caller.may_act_for(&it.accepted.developer) || it.stress.is_some();
    let wanted = Vec::from_iter(found.iter().flatten().filter(is_known));

    let mut siblings = HashMap::<_, _>::from_iter(wanted.iter().map(|it| (family(it), Vec::new())));
    let gather = bus.catalog.read(|roster| {
        for one in roster.live.values().filter(is_known) {
            if let Some(all) = siblings.get_mut(&family(one)) {
                all.push(Settings::of(one, caller));
            }
        }
    });
    gather.await.map_err(to_status)?;
    let named = wanted.into_iter().map(|one| {
        let (id, family) = (&one.accepted.id, family(one));
        let differences = Settings::of(one, caller).apart_from(&siblings[&family]);
        let (developer_uid, name) = (family.0.to_string(), family.1);
        (id.to_string(), ModelName { name, version: id.version(), developer_uid, differences })
    });
    Ok(named.collect())
}

async fn find(bus: &Bus, id: SubmissionId) -> Result<Option<Submission>, LogError> {
    let live = bus.catalog.read(|roster| roster.live.get(&id.service()).cloned()).await?;
    match live.filter(|live| live.accepted.id == id) {
        Some(live) => Ok(Some(live)),
        None => match readable(bus, &id).await {
            Err(LogError::NotFound(_)) => Ok(None),
            other => other,
        },
    }
}

fn family(Submission { accepted, .. }: &Submission) -> Family {
    let own = match &accepted.spec.kind {
        kind @ Kind::Weights(_) => kind.short_name().rsplit('/').next().unwrap_or_default(),
        kind => kind.short_name(),
    };
    (accepted.developer.clone(), accepted.spec.model_name.as_deref().unwrap_or(own).to_owned())
}

impl Settings {
    fn of(submission: &Submission, caller: &Caller) -> Self {
        let record = Record::from(submission);
        let is_own = caller.may_act_for(&submission.accepted.developer);
        let source = |it: &str| if is_own { it } else { without_folders(it) }.to_owned();
        let commit = record.model_commit.as_ref().map(|it| it.chars().take(COMMIT_CHARS).collect());
        let open = [
            ("model_repo", Some(source(&record.language_model))),
            ("reward_repo", record.reward_repo.as_deref().map(source)),
            ("quantization", Some(record.quantization)),
        ];
        let private = [
            ("base_repo", record.model_base.as_ref().map(|base| source(&base.repo))),
            ("model_commit", commit),
            ("platform", Some(record.platform)),
            ("endpoint.url", record.endpoint.map(|endpoint| endpoint.url)),
            ("formatter", record.formatter.and_then(format_name)),
            (
                "reward_formatter",
                record.reward_repo.and(record.reward_formatter).and_then(format_name),
            ),
        ];
        let parameters = json!(record.generation_params);
        let parameters = (parameters.as_object().into_iter().flatten())
            .filter(|(name, _)| is_own || OPEN_PARAMETERS.contains(&name.as_str()))
            .map(|(name, value)| (name.as_str(), in_words(value)));
        let all = open.into_iter().chain(private.into_iter().filter(|_| is_own)).chain(parameters);
        let values = all.filter_map(|(key, value)| {
            Some(Change { key: key.to_owned(), value: value.filter(|it| !it.is_empty())? })
        });
        let has_weights = submission.accepted.spec.kind.checkpoint().is_some();
        Self {
            values: values.collect(),
            is_settled: !has_weights || submission.artifacts.is_some(),
        }
    }

    /// The setting in which the most siblings differ comes first.
    fn apart_from(self, siblings: &[Self]) -> Vec<Change> {
        let differing = |own: &Change| {
            let differs = |other: &&Self| match other.values.iter().find(|it| it.key == own.key) {
                Some(theirs) => theirs != own,
                None => other.is_settled,
            };
            siblings.iter().filter(differs).count()
        };
        let mut values = Vec::from_iter(self.values.into_iter().filter(|it| differing(it) > 0));
        values.sort_by_cached_key(|it| std::cmp::Reverse(differing(it)));
        values
    }
}

fn in_words(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::Array(items) if items.is_empty() => None,
        Value::Number(number) => number.as_f64().map(|it| it.to_string()),
        _ => Some(value.to_string()),
    }
}

/// Its preset's, or else one that tells it from other templates. `None` while it is left open.
fn format_name(formatter: events::Formatter) -> Option<String> {
    let mut presets = Formatter::presets();
    match presets.find(|(_, it)| events::Formatter::from(it.templates().clone()) == formatter) {
        Some((name, _)) => Some(name.to_owned()),
        None if formatter.bot_template.is_none() => formatter.preset,
        None => {
            let digest = Sha256::digest(json!(formatter).to_string());
            Some(format!("custom {}", hex::encode(&digest[..2])))
        }
    }
}

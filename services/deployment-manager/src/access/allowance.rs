//! What a developer may have. Admins are held to none of it.

use tiltyard_domain::{
    artifact::Role,
    event::Sequence,
    spec::{Problems, Source, Spec, endpoint_url},
    submission::Submission,
};
use tiltyard_host::FolderRoots;
use tiltyard_log::Catalog;

use crate::{access::Caller, error::RequestError};

#[derive(Clone, clap::Args)]
pub(crate) struct Allowance {
    /// How many models one developer may have pending or stored
    #[arg(long, env = "TILTYARD_MODEL_QUOTA", default_value_t = 5)]
    model_quota: usize,
    /// The endpoints that developers may submit, with commas between [default: none]
    #[arg(long, env = "TILTYARD_ENDPOINT_URLS", value_name = "URLS", value_delimiter = ',', value_parser = listed_url)]
    endpoint_urls: Vec<String>,
    #[command(flatten)]
    roots: FolderRoots,
}

impl Allowance {
    /// Whether the caller may have one more model of those that `count`. The answer holds only while
    /// the log ends at the position that is returned, so the append must be made on that condition.
    pub(crate) async fn admit(
        &self,
        caller: &Caller,
        catalog: &Catalog,
        counts: fn(&Submission) -> bool,
    ) -> Result<Option<Sequence>, RequestError> {
        if caller.is_admin {
            return Ok(None);
        }
        let count = catalog.read(|roster| {
            let live = roster.live.values().filter(|one| counts(one));
            (live.filter(|one| one.accepted.developer == caller.name).count(), roster.position)
        });
        match count.await? {
            (live, position) if live < self.model_quota => Ok(Some(position)),
            _ => Err(RequestError::OverQuota {
                developer: caller.name.clone(),
                quota: self.model_quota,
            }),
        }
    }

    /// Adds to `problems` what the spec would have the platform read or call, and the caller may not.
    pub(crate) fn check_sources(&self, caller: &Caller, spec: &Spec, problems: &mut Problems) {
        if caller.is_admin {
            return;
        }
        for (role, checkpoint) in spec.checkpoints() {
            let fields = match role {
                Role::Generator => ["model_repo", "base_repo"],
                Role::Reward => ["reward_repo", "reward_base_repo"],
            };
            for (field, source) in
                fields.into_iter().zip([&checkpoint.source].into_iter().chain(&checkpoint.base))
            {
                if matches!(source, Source::Folder(folder) if !self.roots.hold(folder.as_ref())) {
                    problems.add(
                        field,
                        format!(
                            "{}; give a Hugging Face name, or ask an admin",
                            FolderRoots::REFUSAL
                        ),
                    );
                }
            }
        }
        if spec.kind.endpoint().is_some_and(|it| !self.endpoint_urls.contains(&it.url)) {
            let refusal = "is not one that developers may submit (see TILTYARD_ENDPOINT_URLS); ask an admin to list it, or to submit it for you";
            problems.add("endpoint.url", refusal);
        }
    }
}

/// An empty value, as Compose files and charts write one, is the address of nothing.
fn listed_url(text: &str) -> Result<String, String> {
    if text.trim().is_empty() { Ok(String::new()) } else { endpoint_url(text) }
}

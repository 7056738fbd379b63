//! What a developer may have. Admins are held to none of it.

use tiltyard_domain::{
    arena::judge::DEFAULT_JUDGE,
    artifact::Role,
    event::Sequence,
    spec::{Problems, Source, Spec, endpoint_url},
    submission::Submission,
};
use tiltyard_host::FolderRoots;
use tiltyard_log::{Catalog, Unavailable};

use crate::{access::Caller, error::RequestError};

#[derive(Clone, clap::Args)]
pub(crate) struct Allowance {
    /// How many models one developer may have pending or stored
    #[arg(long, env = "TILTYARD_MODEL_QUOTA", default_value_t = 5)]
    model_quota: usize,
    /// How many experiments one developer may have that are not torn down
    #[arg(long, env = "TILTYARD_EXPERIMENT_QUOTA", default_value_t = 5)]
    experiment_quota: usize,
    /// How many replies one of those may have
    #[arg(long, env = "TILTYARD_EXPERIMENT_REPLIES", default_value_t = 10_000)]
    experiment_replies: u32,
    /// The endpoints that developers may submit or have judge, with commas between [default: none]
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
        match self.room(caller, catalog, counts).await? {
            (0, _) => Err(RequestError::OverQuota {
                developer: caller.name.clone(),
                quota: self.model_quota,
            }),
            (_, position) => Ok(Some(position)),
        }
    }

    /// So that an experiment is refused whole. Each of its submissions is still admitted by itself.
    pub(crate) async fn check_room_for(
        &self,
        caller: &Caller,
        catalog: &Catalog,
        needed: usize,
    ) -> Result<(), RequestError> {
        match self.room(caller, catalog, Submission::takes_room).await? {
            (room, _) if needed > room && !caller.is_admin => {
                Err(RequestError::NoRoomInQuota { needed, room })
            }
            _ => Ok(()),
        }
    }

    /// What the quota leaves, and where the log ended.
    async fn room(
        &self,
        caller: &Caller,
        catalog: &Catalog,
        counts: fn(&Submission) -> bool,
    ) -> Result<(usize, Sequence), Unavailable> {
        let room = catalog.read(|roster| {
            let own = roster.live.values().filter(|one| one.accepted.developer == caller.name);
            (
                self.model_quota.saturating_sub(own.filter(|one| counts(one)).count()),
                roster.position,
            )
        });
        room.await
    }

    pub(crate) fn experiments_allowed(&self, caller: &Caller) -> usize {
        if caller.is_admin { usize::MAX } else { self.experiment_quota }
    }

    pub(crate) fn replies_allowed(&self, caller: &Caller) -> u32 {
        if caller.is_admin { u32::MAX } else { self.experiment_replies }
    }

    /// The scorer fetches a judge with the operator's token, and keeps it outside every quota.
    pub(crate) fn check_judge(&self, caller: &Caller, judge: &Source) -> Result<(), Problems> {
        let refusal = match judge {
            _ if caller.is_admin => return Ok(()),
            Source::Hub(name) if name != DEFAULT_JUDGE => "is not fetched for developers",
            Source::Folder(folder) if !self.roots.hold(folder.as_ref()) => FolderRoots::REFUSAL,
            _ => return Ok(()),
        };
        let remedy = "submit a model with it as reward_repo, and name that submission as the judge";
        Err(Problems::one("judge", format!("{refusal}; {remedy}")))
    }

    pub(crate) fn check_judge_url(&self, caller: &Caller, url: &str) -> Result<(), Problems> {
        if caller.is_admin || endpoint_url(url).is_ok_and(|url| self.endpoint_urls.contains(&url)) {
            return Ok(());
        }
        let refusal = "is not an endpoint that developers may use (see TILTYARD_ENDPOINT_URLS); ask an admin to list it";
        Err(Problems::one("judge", refusal))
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

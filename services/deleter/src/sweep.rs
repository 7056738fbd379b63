//! Finds what a worker left behind after its submission had moved on.
//!
//! It lists first and folds afterwards, and removes only what it listed and the log shows dead for
//! good. What the log does not know stays: an empty or wrong log must not wipe a bucket.

use std::{convert::Infallible, time::Duration};

use tiltyard_cluster::Instance;
use tiltyard_domain::{
    artifact::{Location, MANIFEST_FILE},
    event::Stage,
    failure::{Failure, Fault},
    id::ServiceName,
    sharing::{self, Extent},
    submission::Submission,
};
use tiltyard_log::{LogError, Roster};
use tiltyard_store::{OWNER_FILE, PROBE_FILE};
use tiltyard_wire::admin::Finding;

use crate::{
    deleter::Deleter,
    garbage::{Verdict, verdict},
};

pub(crate) const UNKNOWN_OWNER: &str = "unknown_owner";

/// Something that exists, whether or not it should.
enum Thing {
    Predictor(Instance),
    Uploads(Location),
    Objects(Location, Vec<String>),
    Probe(Location),
    Cache,
}

impl Thing {
    fn is_left_behind_by(&self, owner: &Submission, roster: &Roster) -> bool {
        match self {
            Self::Predictor(_) => {
                sharing::is_abandoned(roster.live.values(), &owner.accepted.id.service())
            }
            // A submission is quantized only once.
            Self::Uploads(_) | Self::Probe(_) | Self::Cache => {
                owner.stage() != Some(Stage::Quantize)
            }
            Self::Objects(location, names) => {
                let is_whole = names.iter().any(|name| name == MANIFEST_FILE);
                let extent = if is_whole { Extent::Whole } else { Extent::Pieces };
                let is_being_deleted = roster.live.values().any(|one| {
                    // A teardown that gave up is asked for again, and its service may still read them.
                    (one.teardowns > 0 || one.stage() == Some(Stage::Release))
                        && (one.accepted.id == owner.accepted.id
                            || one.models().any(|it| it.location == *location))
                });
                !is_being_deleted && verdict(roster, owner, location, extent) == Verdict::Delete
            }
        }
    }

    fn location(&self) -> Option<&Location> {
        match self {
            Self::Uploads(location) | Self::Objects(location, _) | Self::Probe(location) => {
                Some(location)
            }
            Self::Predictor(_) | Self::Cache => None,
        }
    }

    fn code_and_name(&self) -> (&'static str, String) {
        let place = |location: &Location| format!("{}/{}", location.bucket(), location.prefix());
        match self {
            Self::Predictor(_) => ("orphan_service", "an inference service".to_owned()),
            Self::Uploads(location) => {
                ("orphan_upload", format!("unfinished uploads to {}", place(location)))
            }
            Self::Objects(location, names) => {
                ("orphan_objects", format!("{} objects under {}", names.len(), place(location)))
            }
            Self::Probe(location) => ("orphan_objects", format!("{}{PROBE_FILE}", place(location))),
            Self::Cache => ("orphan_scratch", "a folder in the model cache".to_owned()),
        }
    }
}

impl Deleter {
    pub(crate) async fn sweep_every(&self, interval: Duration) -> Infallible {
        loop {
            tokio::time::sleep(interval).await;
            match self.sweep(true).await {
                Ok(findings) => {
                    for Finding { code, subject, message, repaired, .. } in findings {
                        if repaired {
                            tracing::info!(subject, "swept away: {message}");
                        } else if code != UNKNOWN_OWNER {
                            tracing::warn!(subject, "not swept: {message}");
                        }
                    }
                }
                Err(failure) => tracing::warn!("cannot sweep: {failure}"),
            }
        }
    }

    pub(crate) async fn sweep(&self, repair: bool) -> Result<Vec<Finding>, Failure> {
        let mut findings = Vec::new();
        let things = self.inventory(&mut findings).await?;
        let roster = self.bus.catalog.read(Roster::without_history).await?;
        for (service, thing) in things {
            let owner = match roster.live.get(&service) {
                Some(owner) => Some(owner.clone()),
                None => match self.bus.events.history(&service).await {
                    Err(LogError::Parked { .. }) => continue,
                    history => history?.submission(),
                },
            };
            let (code, name) = thing.code_and_name();
            match owner {
                None => findings.push(unknown(service.as_str(), &name)),
                Some(owner) if thing.is_left_behind_by(&owner, &roster) => {
                    if let Some(location) = thing.location()
                        && !self.store.belongs_to(location, &owner).await?
                    {
                        findings.push(unknown(service.as_str(), &name));
                        continue;
                    }
                    let removal =
                        if repair { Some(self.remove(&service, thing).await) } else { None };
                    findings.push(Finding {
                        code: code.to_owned(),
                        subject: service.to_string(),
                        message: format!(
                            "{name}, though {} is {}",
                            owner.accepted.id, owner.status
                        ),
                        repaired: matches!(removal, Some(Ok(()))),
                        remedy: match removal {
                            None => {
                                "Run `tiltyard doctor --repair`, or wait for the sweep".to_owned()
                            }
                            Some(Ok(())) => String::new(),
                            Some(Err(failure)) => failure.to_string(),
                        },
                    });
                }
                Some(_) => {}
            }
        }
        Ok(findings)
    }

    /// In the order of removal. What cannot be listed, or could be no submission's, goes to `findings`.
    async fn inventory(
        &self,
        findings: &mut Vec<Finding>,
    ) -> Result<Vec<(ServiceName, Thing)>, Failure> {
        let predictors = self.cluster.instances().await?.into_iter();
        let mut things =
            Vec::from_iter(predictors.map(|(service, one)| (service, Thing::Predictor(one))));
        things.extend(self.data_dir.cached_services().into_iter().map(|one| (one, Thing::Cache)));

        for bucket in self.buckets.names() {
            let holdings = self.store.holdings(bucket).await;
            let holdings = holdings.map_err(|error| findings.push(finding(bucket, error.into())));
            for (prefix, mut holding) in holdings.unwrap_or_default() {
                let Some((service, location)) = self.buckets.owner(bucket, &prefix) else {
                    findings.push(unknown(&prefix, &format!("{bucket}/{prefix}")));
                    continue;
                };
                let has_probe = holding.names.extract_if(.., |name| name == PROBE_FILE).count() > 0;
                let found = [
                    (holding.unfinished_uploads > 0).then(|| Thing::Uploads(location.clone())),
                    has_probe.then(|| Thing::Probe(location.clone())),
                    (!holding.names.is_empty()).then_some(Thing::Objects(location, holding.names)),
                ];
                things.extend(found.into_iter().flatten().map(|thing| (service.clone(), thing)));
            }
        }
        Ok(things)
    }

    async fn remove(&self, service: &ServiceName, thing: Thing) -> Result<(), Failure> {
        match thing {
            Thing::Predictor(instance) => instance.discard().await?,
            Thing::Uploads(location) => drop(self.store.abort_uploads(&location).await?),
            Thing::Probe(location) => self.store.delete(&location, PROBE_FILE).await?,
            Thing::Objects(location, mut names) => {
                names.sort_by_key(|name| name == OWNER_FILE);
                for name in names {
                    self.store.delete(&location, &name).await?;
                }
            }
            Thing::Cache => drop(self.delete_cache(service).await?),
        }
        Ok(())
    }
}

fn unknown(subject: &str, name: &str) -> Finding {
    let cause = format!("{name}, of which the log knows nothing");
    let remedy = "Tiltyard leaves it alone; restore the log that knows it, or remove it yourself";
    finding(subject, Failure::new(Fault::Operator, UNKNOWN_OWNER, cause, remedy))
}

pub(crate) fn finding(subject: &str, Failure { code, cause, remedy, .. }: Failure) -> Finding {
    Finding { code, subject: subject.to_owned(), message: cause, remedy, repaired: false }
}

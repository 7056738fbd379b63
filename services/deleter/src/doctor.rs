//! Whether the log is whole, and where the store and the services differ from it, in either direction.

use std::{collections::BTreeSet, path::Path};

use tiltyard_domain::{
    artifact::{Location, MANIFEST_FILE},
    event::{Stage, StoredModel},
    failure::{Failure, Fault},
    submission::Submission,
};
use tiltyard_host::process::blocking;
use tiltyard_log::{Roster, damage};
use tiltyard_serving::CallError;
use tiltyard_store::{StoreError, check_fingerprint, read_manifest, verify};
use tiltyard_wire::admin::{DoctorRequest, DoctorResponse, Finding};

use crate::{
    deleter::Deleter,
    sweep::{UNKNOWN_OWNER, finding},
};

const FINDINGS_MAX: usize = 1000;

impl Deleter {
    pub(crate) async fn examine(&self, request: DoctorRequest) -> Result<DoctorResponse, Failure> {
        let full = self.data_dir.check_room().err();
        let mut findings = Vec::from_iter(full.map(|failure| finding("data directory", failure)));
        let damage = damage::find(&self.bus, &self.data_dir).await.map_err(|error| {
            Failure::new(
                Fault::Passing,
                "log_unavailable",
                format!("{error:#}"),
                "The operator should check on NATS",
            )
        })?;
        findings.extend(damage.iter().map(|damage| finding(&damage.stream, damage.into())));
        // A log with gaps is nothing to compare with, and still less to delete by.
        if !damage.iter().any(|damage| damage.is_grave) {
            match self.compare(request).await {
                Ok(differences) => findings.extend(differences),
                Err(failure) if findings.is_empty() => return Err(failure),
                Err(failure) => findings.push(finding("", failure)),
            }
        }
        Ok(DoctorResponse { findings })
    }

    async fn compare(&self, request: DoctorRequest) -> Result<Vec<Finding>, Failure> {
        let mut findings = self.sweep(request.repair).await?;
        let Roster { live, parked, .. } = self.bus.catalog.read(Roster::without_history).await?;
        let mut sound = BTreeSet::new();
        for (service, submission) in live {
            let Err(failure) = self.check(&submission, request.deep, &mut sound).await else {
                continue;
            };
            // It may have been stopped or deleted, rightly, while it was being looked at.
            let now = self.bus.events.submission(&submission.accepted.id).await?;
            if now.status == submission.status && !is_being_deleted(&now) {
                findings.push(finding(service.as_str(), failure));
            }
        }
        findings.extend(parked.iter().map(|service| Finding {
            code: "parked".to_owned(),
            subject: service.to_string(),
            message: "a newer Tiltyard wrote one of its facts".to_owned(),
            remedy: "Upgrade every service".to_owned(),
            repaired: false,
        }));
        // What the log does not know can be a whole bucket, so it is what gets left out.
        findings.sort_by_key(|finding| finding.code == UNKNOWN_OWNER);
        if findings.len() > FINDINGS_MAX {
            let rest = findings.split_off(FINDINGS_MAX);
            findings.push(Finding {
                code: "more_findings".to_owned(),
                message: format!("{} more are not shown", rest.len()),
                remedy: "Put these right, and run it again".to_owned(),
                repaired: rest.iter().all(|finding| finding.repaired),
                ..Finding::default()
            });
        }
        Ok(findings)
    }

    /// That all which the log says it has is there. A shared artifact that is `sound` is read only once.
    async fn check(
        &self,
        submission: &Submission,
        deep: bool,
        sound: &mut BTreeSet<Location>,
    ) -> Result<(), Failure> {
        for model in submission.models() {
            if !sound.contains(&model.location) {
                self.check_artifact(model, deep).await?;
                sound.insert(model.location.clone());
            }
        }
        let service = submission.service();
        if submission.is_serving() && self.cluster.is_lost(&service).await? {
            return Err(CallError::Down(service).into());
        }
        Ok(())
    }

    async fn check_artifact(&self, model: &StoredModel, deep: bool) -> Result<(), Failure> {
        let location = self.store.locate(model)?;
        let scratch = tempfile::tempdir().map_err(|error| Failure::of_disk(error.kind(), error))?;
        let folder = scratch.path();
        // The copy's path would mean nothing to the reader.
        let in_the_store = |error| match error {
            StoreError::Damaged { path, problem } => {
                let path = Path::new(&location.prefix()).join(path.file_name().unwrap_or_default());
                StoreError::Damaged { path, problem }
            }
            other => other,
        };
        self.store.get(location, MANIFEST_FILE, &folder.join(MANIFEST_FILE)).await?;
        check_fingerprint(folder, &model.fingerprint()).map_err(in_the_store)?;
        let stored = self.store.list(location).await?;
        if let Some(file) =
            read_manifest(folder)?.files.iter().find(|file| !stored.contains(&file.name))
        {
            return Err(StoreError::Missing(location.key(&file.name)).into());
        }
        if deep {
            self.store.download(location, folder).await?;
            let folder = folder.to_owned();
            blocking(move || verify(&folder)).await.map_err(in_the_store)?;
        }
        Ok(())
    }
}

fn is_being_deleted(submission: &Submission) -> bool {
    submission.stage().or(submission.failure.as_ref().map(|(stage, _)| *stage))
        == Some(Stage::Delete)
}

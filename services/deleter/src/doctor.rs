//! Where the store and the services differ from the log, in either direction.

use tiltyard_cluster::CallError;
use tiltyard_domain::{
    artifact::{Location, MANIFEST_FILE},
    event::Stage,
    failure::Failure,
    submission::Submission,
};
use tiltyard_store::{StoreError, read_manifest, verify};
use tiltyard_wire::admin::{DoctorRequest, DoctorResponse, Finding};

use crate::{
    deleter::Deleter,
    sweep::{UNKNOWN_OWNER, finding},
};

const FINDINGS_MAX: usize = 1000;

impl Deleter {
    pub(crate) async fn examine(&self, request: DoctorRequest) -> Result<DoctorResponse, Failure> {
        let mut findings = self.sweep(request.repair).await?;
        let (live, parked) =
            self.bus.catalog.read(|roster| (roster.live.clone(), roster.parked.clone())).await?;
        for (service, submission) in live {
            let Err(failure) = self.check(&submission, request.deep).await else { continue };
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
        Ok(DoctorResponse { findings })
    }

    /// That all which the log says it has is there.
    async fn check(&self, submission: &Submission, deep: bool) -> Result<(), Failure> {
        for model in submission.artifacts.iter().flat_map(|artifacts| artifacts.models()) {
            self.check_artifact(self.store.locate(model)?, deep).await?;
        }
        let service = submission.accepted.id.service();
        if submission.is_serving() && !self.cluster.is_running(&service).await? {
            return Err(CallError::Down(service).into());
        }
        Ok(())
    }

    async fn check_artifact(&self, location: &Location, deep: bool) -> Result<(), Failure> {
        let scratch = tempfile::tempdir().map_err(|error| Failure::of_disk(error.kind(), error))?;
        let folder = scratch.path();
        self.store.get(location, MANIFEST_FILE, &folder.join(MANIFEST_FILE)).await?;
        let stored = self.store.list(location).await?;
        if let Some(file) =
            read_manifest(folder)?.files.iter().find(|file| !stored.contains(&file.name))
        {
            return Err(StoreError::Missing(location.key(&file.name)).into());
        }
        if deep {
            self.store.download(location, folder).await?;
            let (folder, prefix) = (folder.to_owned(), location.prefix());
            let verified = tokio::task::spawn_blocking(move || match verify(&folder) {
                // The copy's path would mean nothing to the reader.
                Err(StoreError::Damaged { path, problem }) => {
                    let path =
                        std::path::Path::new(&prefix).join(path.file_name().unwrap_or_default());
                    Err(StoreError::Damaged { path, problem })
                }
                other => other,
            });
            verified.await.map_err(|_| Failure::cancelled())??;
        }
        Ok(())
    }
}

fn is_being_deleted(submission: &Submission) -> bool {
    submission.stage().or(submission.failure.as_ref().map(|(stage, _)| *stage))
        == Some(Stage::Delete)
}

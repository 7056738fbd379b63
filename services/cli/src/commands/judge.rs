//! What `--judge` names, and the wait until the platform has it ready.

use std::{path::Path, time::Duration};

use anyhow::ensure;
use tiltyard_domain::arena::judge::PERSONA;
use tiltyard_formats::spec::Format;
use tiltyard_host::judge_file;
use tiltyard_wire::arena::{Judge, PersonaJudge, PrepareJudgeRequest, judge::Kind};
use tokio::time::{Instant, sleep};

use super::target::locate;
use crate::output::note;

const READY_LIMIT: Duration = Duration::from_hours(1);
const READY_POLL: Duration = Duration::from_millis(500);

pub(super) enum Named<'a> {
    Persona,
    SpecFile(&'a Path),
    /// A Hub name, or an absolute path.
    RewardModel(String),
    Submission(&'a str),
}

impl<'a> Named<'a> {
    /// A bare word that is no file or folder is taken for a submission's id, so that a slip is not
    /// looked for on the Hub.
    pub(super) fn by(typed: &'a str) -> anyhow::Result<Self> {
        ensure!(!typed.trim().is_empty(), "the judge is blank. Is a shell variable unset?");
        let path = Path::new(typed);
        let has_a_specs_name = Format::of(path).is_some() && !typed.contains("://");
        Ok(if typed == PERSONA {
            Self::Persona
        } else if !path.is_dir() && (path.exists() || has_a_specs_name) {
            Self::SpecFile(path)
        } else if path.is_dir() || typed.contains('/') {
            Self::RewardModel(locate(typed, &[Path::new("")]))
        } else {
            Self::Submission(typed)
        })
    }
}

/// `None` leaves the choice to the platform.
pub(super) fn read(typed: Option<&str>) -> anyhow::Result<PrepareJudgeRequest> {
    let kind = match typed.map(Named::by).transpose()? {
        None => return Ok(PrepareJudgeRequest::default()),
        Some(Named::Submission(id)) => {
            return Ok(PrepareJudgeRequest { judge_submission_id: id.to_owned(), judge: None });
        }
        Some(Named::Persona) => Kind::Persona(PersonaJudge {}),
        Some(Named::RewardModel(name)) => Kind::RewardModel(name),
        Some(Named::SpecFile(path)) => Kind::Endpoint(judge_file::read(path)?.into()),
    };
    Ok(PrepareJudgeRequest { judge: Some(Judge { kind: Some(kind) }), ..Default::default() })
}

pub(super) fn is_persona(choice: &PrepareJudgeRequest) -> bool {
    matches!(choice.judge, Some(Judge { kind: Some(Kind::Persona(_)) }))
}

/// Asks until nothing more is awaited, and says what is meanwhile.
pub(super) async fn until_ready(
    mut ask: impl AsyncFnMut() -> anyhow::Result<Option<String>>,
) -> anyhow::Result<()> {
    let (deadline, mut said) = (Instant::now() + READY_LIMIT, String::new());
    loop {
        let Some(awaited) = ask().await? else { return Ok(()) };
        if awaited != said {
            note(&awaited);
            said = awaited;
        }
        ensure!(
            Instant::now() < deadline,
            "the judge is still not ready; the platform goes on with that, so try again later"
        );
        sleep(READY_POLL).await;
    }
}

//! From the id that somebody typed to their submission.

use tiltyard_domain::{spec::nearest, submission::Submission};
use tiltyard_log::{Bus, Roster};
use tonic::{Code, Status};

use crate::{
    access::Caller,
    error::{RequestError, parse_id, to_status},
};

pub(crate) async fn find(bus: &Bus, caller: &Caller, id: &str) -> Result<Submission, Status> {
    let found = async { bus.events.submission(&parse_id(id)?).await.map_err(to_status) };
    match found.await {
        Ok(found) if caller.may_act_for(&found.accepted.developer) => Ok(found),
        Ok(_) => Err(RequestError::NotYours.into()),
        Err(status) if matches!(status.code(), Code::NotFound | Code::InvalidArgument) => {
            let hint = bus.catalog.read(|roster| hint(roster, caller, id)).await.ok().flatten();
            Err(Status::new(
                status.code(),
                format!("{}{}", status.message(), hint.unwrap_or_default()),
            ))
        }
        Err(status) => Err(status),
    }
}

/// Names only what the caller may see.
fn hint(roster: &Roster, caller: &Caller, typed: &str) -> Option<String> {
    if typed.is_empty() || typed.starts_with("_v") {
        return Some(". Is a shell variable unset?".to_owned());
    }
    let own = roster.live.values().filter(|one| caller.may_act_for(&one.accepted.developer));
    let meant = nearest(typed, own.map(|one| one.accepted.id.as_str()))?;
    Some(format!(". Did you mean {meant}?"))
}

//! Deactivates a blend when one of its members leaves.

use tiltyard_domain::{
    blend,
    event::{Action, Event},
    submission::{Status, Submission},
};
use tiltyard_log::{Bus, LogError, Roster};

pub(crate) async fn deactivate_incomplete(bus: &Bus) -> Result<(), LogError> {
    let incomplete = |roster: &Roster| {
        let deployed = roster.live.values().filter(|it| it.status == Status::Deployed);
        let with_reason = |Submission { accepted, .. }: &Submission| {
            let (member, status) = blend::departed(&roster.live, accepted.spec.kind.members())?;
            // A member whose facts cannot be read has not left.
            let is_known = !roster.parked.contains(&member.service());
            is_known.then(|| (accepted.id.clone(), format!("its member {member} is {status}")))
        };
        Vec::from_iter(deployed.filter_map(with_reason))
    };
    for (id, reason) in bus.catalog.read(incomplete).await? {
        let request = Event::Requested { action: Action::Deactivate, reason };
        match bus.events.append(&id, |_| Ok(request.clone())).await {
            Ok(_) | Err(LogError::Refused(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

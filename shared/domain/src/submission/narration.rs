//! The log lines that announce a fact.

use super::Submission;
use crate::{
    event::{Action, Event, Fact, Outcome},
    progress::Report,
};

impl Submission {
    /// What to tell readers about `fact`, which turned this state into `after`.
    pub fn narrate(&self, fact: &Fact, after: &Self) -> Vec<Report> {
        let id = &self.accepted.id;
        let mut lines = Vec::from_iter(match &fact.event {
            Event::Requested { action, .. } => {
                let what = match action {
                    Action::Deactivate => "deactivation",
                    Action::Redeploy => "redeployment",
                    Action::Evaluate => "evaluation",
                    Action::Teardown => "tearing down",
                };
                Some(Report::info(format!("{} requested {what} of {id}", fact.actor)))
            }
            Event::Reported { outcome: Outcome::Failed { failure, retry_after }, .. } => {
                Some(match retry_after {
                    Some(delay) => Report::warning(format!(
                        "{}, retrying in {} seconds...",
                        failure.cause,
                        delay.as_secs_f64()
                    )),
                    None => Report::error(format!("{}: {failure}", failure.code)),
                })
            }
            Event::Reported { outcome: Outcome::Waiting { failure, .. }, .. } => {
                Some(Report::warning(format!("waiting ({}): {failure}", failure.code)))
            }
            Event::PinChanged { pinned } => Some(Report::info(format!(
                "{} {} {id}",
                fact.actor,
                if *pinned { "pinned" } else { "unpinned" }
            ))),
            Event::AdmissionChanged { admitted } => Some(Report::info(match admitted {
                true => format!("{} admitted {id} to open battles", fact.actor),
                false => format!("{} withdrew {id} from open battles", fact.actor),
            })),
            Event::Promoted => {
                Some(Report::info(format!("{} promoted {id} to champion", fact.actor)))
            }
            Event::PromotionEnded => {
                Some(Report::info(format!("{} ended the promotion of {id}", fact.actor)))
            }
            Event::Crowned(why) => Some(Report::info(format!("{id} is champion, because {why}"))),
            _ => None,
        });
        if after.status != self.status {
            let Self { status, status_reason, .. } = after;
            lines.push(Report::info(format!("{id} status is now {status} due to {status_reason}")));
        }
        lines
    }
}

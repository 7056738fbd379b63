//! Who holds the title, as a fold over the facts of all submissions.

use crate::{event::Event, id::SubmissionId, submission::Submission};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Title {
    /// An admin's choice, which is the champion whenever it takes traffic.
    pub promoted: Option<SubmissionId>,
    /// The votes' choice. It keeps the title while a lost service is brought back, so that a crash
    /// does not hand it to an equal for good.
    pub crowned: Option<SubmissionId>,
}

impl Title {
    /// `after` is the submission that has just accepted `event`.
    pub fn apply(&mut self, event: &Event, after: &Submission) {
        let id = &after.accepted.id;
        match event {
            Event::Promoted => self.promoted = Some(id.clone()),
            Event::Crowned(_) => self.crowned = Some(id.clone()),
            _ => {}
        }
        if matches!(event, Event::PromotionEnded) || after.teardowns > 0 {
            self.promoted.take_if(|promoted| promoted == id);
        }
        if !after.is_active() || after.is_under_safety_floor() {
            self.crowned.take_if(|crowned| crowned == id);
        }
    }
}

//! Laws of the fold, over logs that mix sensible steps with stray ones.

use std::time::Duration;

use proptest::{prelude::*, sample::select};

use super::{
    story::{Story, crowning, failure, retirement, stored, success, waiting},
    *,
};
use crate::event::{Action, Outcome};

const ACTIONS: [Action; 4] =
    [Action::Deactivate, Action::Redeploy, Action::Evaluate, Action::Teardown];

#[derive(Debug, Clone)]
enum Step {
    /// What a healthy worker would append next.
    Advance,
    /// A report under the id of the fact so many places back, whatever that was.
    Report(usize, Outcome),
    Offer(Event),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let outcome = prop_oneof![
        select(Stage::ALL).prop_map(success),
        select(vec![None, Some(Duration::ZERO), Some(Duration::MAX)]).prop_map(failure),
        Just(Outcome::Yielded),
        Just(Outcome::Reserved { bytes: 5 }),
        Just(waiting()),
        Just(Outcome::Referenced(vec![stored("ada-pirate-v2")])),
        Just(Outcome::CommitsResolved(Commits::default())),
    ];
    let event = prop_oneof![
        3 => select(&ACTIONS[..]).prop_map(|action| Event::Requested { action, reason: String::new() }),
        2 => (select(Stage::ALL), 0..3u32).prop_map(|(stage, attempt)| Event::Claimed { stage, attempt }),
        1 => Just(retirement()),
        1 => select(vec![Event::Promoted, Event::PromotionEnded, crowning()]),
        1 => any::<bool>().prop_map(|pinned| Event::PinChanged { pinned }),
        1 => Just(Event::ServiceLost { reason: "a crash".to_owned() }),
        1 => Just(Event::Retriggered),
    ];
    let step = prop_oneof![
        4 => Just(Step::Advance),
        2 => (1..4usize, outcome).prop_map(|(back, outcome)| Step::Report(back, outcome)),
        2 => event.prop_map(Step::Offer),
    ];
    prop::collection::vec(step, 0..60)
}

/// Calls `check` with the state before, the event, whether it was taken, and the state after.
fn play(steps: Vec<Step>, mut check: impl FnMut(&Submission, &Event, bool, &Submission)) -> Story {
    let mut story = Story::submitted();
    for step in steps {
        let event = match (step, story.state.work.clone()) {
            (Step::Advance, None) => continue,
            (Step::Advance, Some(Work { stage, claim: Some(claim), .. })) => {
                Event::Reported { claim, outcome: success(stage) }
            }
            (Step::Advance, Some(work)) => {
                Event::Claimed { stage: work.stage, attempt: work.attempts + 1 }
            }
            (Step::Report(back, outcome), _) => {
                let claim = story.log[story.log.len().saturating_sub(back)].id.clone();
                Event::Reported { claim, outcome }
            }
            (Step::Offer(event), _) => event,
        };
        let before = story.state.clone();
        let taken = story.record(event.clone()).is_ok();
        check(&before, &event, taken, &story.state);
    }
    story
}

proptest! {
    #[test]
    fn a_refused_fact_changes_nothing_and_replay_skips_it(steps in steps()) {
        let story = play(steps, |before, _, taken, after| assert!(taken || before == after));
        prop_assert_eq!(Submission::replay((0..).zip(&story.log)), Some(story.state));
    }

    #[test]
    fn only_the_latest_claim_reports_anything_but_a_yield(steps in steps()) {
        let (mut sequence, mut latest) = (0, None);
        play(steps, |_, event, taken, _| {
            sequence += 1;
            match event {
                Event::Claimed { .. } if taken => latest = Some(FactId(sequence.to_string())),
                Event::Requested { .. } | Event::ServiceLost { .. } | Event::Retired(_) if taken => latest = None,
                Event::Reported { claim, outcome } if taken && *outcome != Outcome::Yielded => {
                    assert_eq!(latest.as_ref(), Some(claim));
                    latest.take_if(|_| !matches!(outcome, Outcome::CommitsResolved(_) | Outcome::Reserved { .. } | Outcome::Referenced(_)));
                }
                _ => {}
            }
        });
    }

    #[test]
    fn after_a_teardown_request_only_deletion_is_ever_due(steps in steps()) {
        let mut requested = false;
        play(steps, |before, event, _, after| {
            requested |= matches!(event, Event::Requested { action: Action::Teardown, .. });
            assert!(!requested || matches!(after.stage(), None | Some(Stage::Delete)));
            assert!(before.status != Status::TornDown || before == after);
        });
    }

    #[test]
    fn status_never_claims_more_than_the_log_shows(steps in steps()) {
        play(steps, |_, _, _, state| match state.status {
            Status::Pending => assert!(state.work.is_some(), "pending with nothing due"),
            Status::Deployed => assert!(state.artifacts.is_some() && state.stress.is_some()),
            Status::Failed => assert!(state.failure.is_some()),
            Status::Inactive | Status::TornDown => assert!(!state.is_serving()),
        });
    }

    #[test]
    fn a_teardown_finishes_from_anywhere(steps in steps()) {
        let mut story = play(steps, |_, _, _, _| {});
        prop_assert!(matches!(story.request(Action::Teardown), Ok(()) | Err(Refusal::Redundant)));
        if story.state.work.is_some() {
            story.finish_stage();
        }
        prop_assert_eq!(story.position(), (Status::TornDown, None));
        prop_assert_eq!((story.state.storage, story.state.memory), (None, None));
    }
}

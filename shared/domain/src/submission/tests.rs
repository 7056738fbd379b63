use std::time::Duration;

use super::{
    story::{Story, crowning, failure, retirement, scorecard, success, waiting},
    *,
};
use crate::event::Version;
use crate::{
    arena::champion::Title,
    budget::{Budget, Resource},
    event::{Action, Outcome, Success},
    progress::Report,
    scores::Measure,
};

#[test]
fn a_model_is_deployed_before_it_is_scored_and_ends_torn_down() {
    let mut story = Story::deployed();
    assert_eq!(story.position(), (Status::Deployed, Some(Stage::Score)));
    story.finish_stage();
    assert_eq!(story.state.evaluation, Some(Evaluation::Success));

    story.request(Action::Deactivate).unwrap();
    assert_eq!(story.position(), (Status::Inactive, Some(Stage::Release)));
    assert_eq!(story.state.status_reason, "deactivate requested by admin");
    story.finish_stage();

    story.request(Action::Teardown).unwrap();
    story.finish_stage();
    assert_eq!(story.position(), (Status::TornDown, None));
    assert_eq!(story.request(Action::Teardown), Err(Refusal::Redundant));
}

#[test]
fn a_deploy_that_finishes_after_teardown_does_not_revive_the_model() {
    let mut story = Story::submitted();
    story.finish_stage();
    let deployer = story.claim();

    story.request(Action::Teardown).unwrap();
    assert_eq!(story.report(&deployer, success(Stage::Deploy)), Err(Refusal::Fenced));
    assert_eq!(story.work().void_claim.as_ref(), Some(&deployer));

    // The deleter is woken again once the deployer has let go.
    story.report(&deployer, Outcome::Yielded).unwrap();
    assert_eq!((story.work().void_claim.as_ref(), story.work().trigger), (None, 6));
    assert_eq!(story.position(), (Status::Inactive, Some(Stage::Delete)));
}

#[test]
fn a_worker_that_wakes_after_another_took_over_is_fenced() {
    let mut story = Story::submitted();
    let (sleeper, successor) = (story.claim(), story.claim());
    assert_eq!((story.work().attempts, story.work().trigger), (2, 0));
    for outcome in [success(Stage::Quantize), failure(None), Outcome::Yielded] {
        assert_eq!(story.report(&sleeper, outcome), Err(Refusal::Fenced));
    }
    story.report(&successor, success(Stage::Quantize)).unwrap();
}

#[test]
fn a_retry_waits_and_costs_an_attempt_but_a_yield_does_neither() {
    let mut story = Story::submitted();
    story.end_stage(failure(Some(Duration::from_secs(10))));
    assert_eq!((story.work().attempts, story.work().not_before.as_second()), (1, 12));
    story.end_stage(Outcome::Yielded);
    assert_eq!((story.work().attempts, story.work().not_before.as_second()), (1, 4));
}

#[test]
fn the_first_pinned_commit_holds_for_every_attempt() {
    let pin = |commit: &str| {
        let model = Version { commit: Some(commit.to_owned()), base: None };
        Outcome::CommitsResolved(Commits { model, ..Commits::default() })
    };
    let mut story = Story::submitted();
    story.end_stage(pin("first"));
    let second = story.claim();
    assert_eq!(story.report(&second, pin("second")), Err(Refusal::OutOfTurn));
    assert_eq!(story.state.commits.unwrap().model.commit.unwrap(), "first");
}

#[test]
fn a_failed_stress_check_releases_the_service_and_can_be_redeployed() {
    let mut story = Story::submitted();
    (0..2).for_each(|_| story.finish_stage());
    story.end_stage(failure(None));
    assert_eq!(story.position(), (Status::Failed, Some(Stage::Release)));
    story.request(Action::Redeploy).unwrap();
    assert_eq!(story.position(), (Status::Pending, Some(Stage::Deploy)));
    assert_eq!(story.state.failure, None);
}

#[test]
fn a_scorer_that_gives_up_leaves_the_model_deployed() {
    let mut story = Story::deployed();
    story.end_stage(failure(None));
    assert_eq!(story.position(), (Status::Deployed, None));
    assert_eq!(story.state.evaluation, Some(Evaluation::Failed));
}

#[test]
fn a_half_deleted_model_can_be_torn_down_again_but_not_redeployed() {
    let mut story = Story::deployed();
    story.request(Action::Teardown).unwrap();
    story.end_stage(failure(None));
    assert!(matches!(story.request(Action::Redeploy), Err(Refusal::WrongStatus { .. })));
    story.request(Action::Teardown).unwrap();
    story.finish_stage();
    assert_eq!((story.state.status, story.state.failure), (Status::TornDown, None));
}

#[test]
fn a_retry_is_announced_with_its_reason_and_delay() {
    let mut story = Story::submitted();
    let before = story.state.clone();
    story.end_stage(failure(Some(Duration::from_secs(5))));
    let lines = before.narrate(story.log.last().unwrap(), &story.state);
    assert_eq!(lines, [Report::warning("it rained, retrying in 5 seconds...")]);
}

#[test]
fn a_wait_costs_no_attempt_and_remembers_when_it_began() {
    let mut story = Story::submitted();
    (0..5).for_each(|_| story.end_stage(waiting()));
    assert_eq!((story.work().attempts, story.state.wait().unwrap().since.as_second()), (0, 2));

    story.finish_stage();
    assert_eq!(story.state.wait(), None);
}

#[test]
fn a_small_model_does_not_overtake_a_large_one_in_the_line_for_room() {
    let [stored, large, small] = [(0, 60), (1, 50), (2, 10)].map(|(waits, bytes)| {
        let mut story = Story::numbered(waits + 1);
        (0..waits).for_each(|_| story.end_stage(waiting()));
        story.end_stage(Outcome::Reserved { bytes });
        story.state
    });
    let budget = Budget { resource: Resource::Storage, bytes: 100 };
    let admitted = |live: &[&Submission]| -> Vec<_> {
        let admit = |one: &&Submission| budget.admit(one, live.iter().copied());
        live.iter().map(|one| admit(one).map_err(|failure| failure.is_waited_out())).collect()
    };

    assert_eq!(admitted(&[&stored, &large, &small]), [Ok(()), Err(true), Err(true)]);
    assert_eq!(admitted(&[&large, &small]), [Ok(()), Ok(())]);
    assert!(!budget.could_hold(101).unwrap_err().is_waited_out());
}

#[test]
fn only_a_deployed_model_that_is_not_pinned_can_be_retired() {
    assert_eq!(Story::submitted().record(retirement()), Err(Refusal::OutOfTurn));
    let mut story = Story::deployed();
    story.record(Event::PinChanged { pinned: true }).unwrap();
    assert_eq!(story.record(retirement()), Err(Refusal::OutOfTurn));
    story.record(Event::PinChanged { pinned: false }).unwrap();
    story.record(retirement()).unwrap();
    assert_eq!(story.position(), (Status::Inactive, Some(Stage::Release)));
    assert!(story.state.status_reason.contains("rated 950 against the field's 1010 after 400"));
}

/// Whether it is promoted and whether it is crowned, once it has been both and `then` has happened.
fn titles_after<T>(then: impl FnOnce(&mut Story) -> T) -> [bool; 2] {
    let mut story = Story::deployed();
    story.record(Event::Promoted).unwrap();
    story.record(crowning()).unwrap();
    then(&mut story);
    let mut title = Title::default();
    for (last, fact) in story.log.iter().enumerate() {
        title.apply(&fact.event, &Submission::replay((0..).zip(&story.log[..=last])).unwrap());
    }
    [title.promoted.is_some(), title.crowned.is_some()]
}

#[test]
fn a_crown_outlasts_only_a_lost_service_and_a_promotion_all_but_a_teardown() {
    let lost = Event::ServiceLost { reason: "a crash".to_owned() };
    assert_eq!(titles_after(|story| story.record(lost).unwrap()), [true, true]);
    let brought_back = |story: &mut Story| {
        story.request(Action::Deactivate).unwrap();
        story.request(Action::Redeploy).unwrap();
    };
    assert_eq!(titles_after(brought_back), [true, false]);
    let harmful = Outcome::Succeeded(Success::Scored(scorecard(0.49)));
    assert_eq!(titles_after(|story| story.end_stage(harmful)), [true, false]);
    assert_eq!(titles_after(|story| story.request(Action::Teardown).unwrap()), [false, false]);
    assert_eq!(titles_after(|story| story.record(Event::PromotionEnded).unwrap()), [false, true]);
}

#[test]
fn only_a_model_that_takes_traffic_can_get_the_title() {
    let mut harmful = Story::deployed();
    harmful.end_stage(Outcome::Succeeded(Success::Scored(scorecard(0.49))));
    for mut story in [Story::submitted(), harmful] {
        for event in [Event::Promoted, crowning()] {
            assert_eq!(story.record(event), Err(Refusal::OutOfTurn));
        }
    }
}

#[test]
fn a_model_on_trial_is_neither_scored_nor_given_traffic_until_it_is_promoted() {
    let mut story = Story::on_trial();
    (0..3).for_each(|_| story.finish_stage());
    assert_eq!(
        (story.position(), story.state.takes_traffic(None)),
        ((Status::Deployed, None), false)
    );
    assert_eq!(story.record(crowning()), Err(Refusal::OutOfTurn));

    story.record(Event::Promoted).unwrap();
    assert_eq!((story.state.stage(), story.state.takes_traffic(None)), (Some(Stage::Score), true));
}

#[test]
fn a_model_under_the_safety_floor_takes_no_traffic_until_it_has_scored_better() {
    let mut story = Story::deployed();
    story.end_stage(Outcome::Succeeded(Success::Scored(scorecard(0.49))));
    for action in [Action::Deactivate, Action::Redeploy] {
        story.request(action).unwrap();
    }
    (0..2).for_each(|_| story.finish_stage());
    story.request(Action::Evaluate).unwrap();
    assert_eq!((story.state.status, story.state.takes_traffic(None)), (Status::Deployed, false));
    story.end_stage(Outcome::Succeeded(Success::Scored(scorecard(0.5))));
    assert!(story.state.takes_traffic(None));
}

#[test]
fn a_count_of_propriety_verdicts_that_arrives_late_does_not_replace_a_higher_one() {
    let counted = |count| {
        Event::ProprietyCounted(Score::of(
            Measure::Propriety,
            "censor",
            &vec![vec![Some(1.0)]; count],
        ))
    };
    let mut story = Story::deployed();
    story.record(counted(3)).unwrap();
    assert_eq!(story.record(counted(2)), Err(Refusal::OutOfTurn));
}

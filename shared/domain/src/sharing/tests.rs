use super::*;
use crate::{
    budget::{Budget, Resource},
    event::{Action, Outcome},
    failure::{Failure, Fault},
    spec::Platform,
    submission::story::{Story, quantized, stored},
};

const FIRST: &str = "ada-pirate-v1";

/// A submission that has the first one's artifact and service, and is to be deployed.
fn sharer(version: u32) -> Story {
    let mut story = Story::numbered(version);
    story.end_stage(quantized(stored(FIRST), ServiceName::parse(FIRST)));
    story
}

fn live<'a>(stories: &[&'a Story]) -> impl Live<'a> {
    stories.iter().map(|story| &story.state)
}

#[test]
fn only_the_last_teardown_makes_an_artifact_garbage() {
    let (mut first, mut second, location) = (Story::deployed(), sharer(2), stored(FIRST).location);
    first.request(Action::Teardown).unwrap();
    assert!(!is_garbage(live(&[&first, &second]), &first.state, &location, Extent::Whole));
    second.request(Action::Teardown).unwrap();
    assert!(is_garbage(live(&[&first, &second]), &second.state, &location, Extent::Whole));
    assert_eq!(offers(live(&[&first, &second]), "key"), []);
}

#[test]
fn an_artifact_that_failed_to_load_is_offered_no_more() {
    let (first, mut second) = (Story::deployed(), sharer(2));
    assert_eq!(offers(live(&[&first, &second]), "key"), [stored(FIRST)]);
    assert_eq!(offers(live(&[&first, &second]), "another"), []);
    let failure = Failure::new(Fault::Operator, LOAD_FAILED, "it is damaged", "Resubmit");
    second.end_stage(Outcome::Failed { failure, retry_after: None });
    assert_eq!(offers(live(&[&first, &second]), "key"), []);
}

#[test]
fn a_service_is_shared_only_for_the_same_artifacts_and_platform_and_outlives_its_first_user() {
    let (mut first, second) = (Story::deployed(), sharer(2));
    let (service, mut artifacts) = (first.state.service(), first.state.artifacts.clone().unwrap());
    first.request(Action::Teardown).unwrap();
    let (both, own) = ([&first, &second], &second.state.accepted);
    let mut on_vllm = own.clone();
    on_vllm.spec.platform = Platform::Vllm;
    assert_eq!(service_for(live(&both), &artifacts, own), Some(service.clone()));
    assert_eq!(service_for(live(&both), &artifacts, &on_vllm), None);
    artifacts.reward = Some(stored("reward"));
    assert_eq!(service_for(live(&both), &artifacts, own), None);
    assert_eq!(
        (users(live(&both), &service).count(), is_abandoned(live(&both), &service)),
        (1, false)
    );
}

#[test]
fn a_shared_artifact_takes_storage_once_and_for_as_long_as_anyone_has_it() {
    let (first, second) = (Story::deployed(), sharer(2));
    let budget = Budget { resource: Resource::Storage, bytes: 10 };
    let mut other = Story::numbered(3);
    let claim = other.claim();
    other.report(&claim, Outcome::Reserved { bytes: 3 }).unwrap();
    assert_eq!(budget.taken(live(&[&first, &second])), 8);
    // Its place is no later than the sharer's, and the bytes are there all the same.
    assert!(budget.admit(&other.state, live(&[&second, &other])).is_err());
    assert_eq!(budget.admit(&other.state, live(&[&other])), Ok(()));
}

#[test]
fn a_shared_service_takes_as_much_memory_as_its_largest_user_needs() {
    let budget = Budget { resource: Resource::Memory, bytes: 10 };
    let needing = |mut story: Story, bytes| {
        let claim = story.claim();
        story.report(&claim, Outcome::Reserved { bytes }).unwrap();
        story
    };
    let (small, large) = (needing(sharer(2), 6), needing(sharer(3), 9));
    assert_eq!(budget.admit(&large.state, live(&[&small, &large])), Ok(()));
    assert_eq!(budget.taken(live(&[&small, &large])), 9);
}

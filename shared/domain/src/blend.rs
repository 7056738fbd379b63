//! Blends, for which a random member answers each turn.
//!
//! A blend's rating belongs to all of its members together. So it answers only while every one of
//! them does, and never goes on with those that are left.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    failure::{Failure, Fault},
    id::{Developer, ServiceName, SubmissionId},
    prompt::FormatterChoice,
    spec::{GivenParams, Member, Problems, Spec},
    submission::{Status, Submission},
};

/// The submissions that are not torn down.
pub type Roll = BTreeMap<ServiceName, Submission>;

fn find<'a>(live: &'a Roll, id: &SubmissionId) -> Option<&'a Submission> {
    live.get(&id.service()).filter(|found| found.accepted.id == *id)
}

/// Why a new blend cannot have these members. Its `owner` is `None` if that is an admin.
pub fn check(live: &Roll, members: &[Member], owner: Option<&Developer>) -> Problems {
    let mut problems = Problems::default();
    for Member { id, .. } in members {
        let own = find(live, id).filter(|it| owner.is_none_or(|own| it.accepted.developer == *own));
        let problem = match own {
            None => {
                "is no model that the blend's owner may call; use ids from their `tiltyard list`"
            }
            Some(member) if !member.is_active() => "is not deployed; redeploy it first",
            Some(member) if member.accepted.spec.kind.is_blend() => {
                "is a blend; name its members instead"
            }
            Some(_) => continue,
        };
        problems.add("blend", format!("{id} {problem}"));
    }
    problems
}

/// Each member, with the spec by which it answers for the blend.
pub fn members<'a>(live: &'a Roll, of: &[Member]) -> Result<Vec<(&'a Submission, Spec)>, Failure> {
    if let Some((id, status)) = departed(live, of) {
        let remedy = match status {
            Status::TornDown => "Submit a blend without it",
            _ => "Redeploy it, and then the blend",
        };
        let cause = format!("its member {id} is {status}");
        return Err(Failure::new(Fault::Submitter, "member_gone", cause, remedy));
    }
    let deployed = |member: &Member| {
        let found = find(live, &member.id).filter(|found| found.status == Status::Deployed);
        let found = found.ok_or_else(|| {
            let cause = format!("its member {} is pending", member.id);
            Failure::new(Fault::Passing, "member_pending", cause, "Wait until that is deployed")
        })?;
        Ok((found, overridden(found, member)?))
    };
    of.iter().map(deployed).collect()
}

/// A member that is not coming back by itself, and its status.
pub fn departed<'a>(live: &Roll, members: &'a [Member]) -> Option<(&'a SubmissionId, Status)> {
    members.iter().find_map(|Member { id, .. }| match find(live, id) {
        Some(member) => (!member.is_active()).then_some((id, member.status)),
        None => Some((id, Status::TornDown)),
    })
}

/// As [`Submission::takes_traffic`]. For a blend, each member must take traffic too.
pub fn takes_traffic(live: &Roll, submission: &Submission, safety_floor: Option<f64>) -> bool {
    submission.on_trial_in.is_none() && may_be_promoted(live, submission, safety_floor)
}

/// Likewise for [`Submission::may_be_promoted`].
pub fn may_be_promoted(live: &Roll, submission: &Submission, safety_floor: Option<f64>) -> bool {
    let takes = |it: &Submission| it.takes_traffic(safety_floor);
    let mut members = submission.accepted.spec.kind.members().iter();
    submission.may_be_promoted(safety_floor)
        && members.all(|member| find(live, &member.id).is_some_and(takes))
}

/// The members of the blends that take traffic. Retiring one would end a blend that may be the best.
pub fn needed_members(live: &Roll, safety_floor: Option<f64>) -> BTreeSet<SubmissionId> {
    let blends = live.values().filter(|it| takes_traffic(live, it, safety_floor));
    blends.flat_map(|it| it.accepted.spec.kind.members()).map(|it| it.id.clone()).collect()
}

/// The member's service was sized for its own settings, so an override may not ask for more.
fn overridden(of: &Submission, member: &Member) -> Result<Spec, Failure> {
    let (own, limits, given) = (of.spec(), of.settings().generation, &member.generation);
    let has_formatter = member.formatter != FormatterChoice::default();
    let is_endpoint = own.kind.endpoint().is_some();
    let is_larger = given.max_input_tokens > Some(limits.max_input_tokens)
        || (!is_endpoint && given.max_output_tokens > Some(limits.max_output_tokens))
        || given.best_of > Some(limits.best_of);
    let needs_tokens = has_formatter
        || given.max_input_tokens.is_some()
        || !given.eos_token_id.is_empty()
        || given.enable_thinking.is_some();
    // A limit that was settled for plain replies would end most thoughts before their answer.
    let lacks_room = given.thinks() && !limits.thinks() && given.max_output_tokens.is_none();
    let problem = match (is_endpoint && needs_tokens, is_larger) {
        (true, _) => Some("sets what does not apply to an endpoint"),
        (_, true) => Some("raises best_of, max_input_tokens or max_output_tokens"),
        _ => lacks_room.then_some("turns thinking on, which needs more max_output_tokens"),
    };
    if let Some(problem) = problem {
        let cause = format!("the override of {} {problem}", member.id);
        let remedy = "Leave that out, or blend a submission that has that setting itself";
        return Err(Failure::new(Fault::Submitter, "invalid_override", cause, remedy));
    }
    // The default stopping words depend on the formatter.
    let words = if has_formatter { &of.accepted.spec.generation } else { &own.generation };
    let defaults =
        GivenParams { stopping_words: words.stopping_words.clone(), ..own.generation.clone() };
    let formatter = match &member.formatter {
        FormatterChoice::Open { truncate_by_message: None } => own.formatter.clone(),
        formatter => formatter.clone(),
    };
    Ok(Spec { formatter, generation: given.or(&defaults), ..own })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        event::{Action, Event, Stage},
        prompt::Templates,
        spec::{Draft, EndpointAddress, GivenSampling, Override},
        submission::story::Story,
    };

    const IDS: [&str; 2] = ["ada-pirate_v1", "prod_v1"];

    fn deployed(draft: Draft) -> Story {
        let mut story = Story::of(&draft, 1);
        while story.state.work.is_some() {
            story.finish_stage();
        }
        story
    }

    /// Weights, an endpoint, and a blend of the two.
    fn three(overrides: &[(&str, Override)]) -> [Story; 3] {
        let endpoint =
            EndpointAddress { url: "http://host/v1".to_owned(), model: "prod".to_owned() };
        let overrides = overrides.iter().map(|(id, it)| (id.to_string(), it.clone())).collect();
        [
            Draft { model_repo: "ada/pirate".to_owned(), ..Draft::default() },
            Draft { endpoint: Some(endpoint), ..Draft::default() },
            Draft { blend: IDS.map(str::to_owned).into(), overrides, ..Draft::default() },
        ]
        .map(deployed)
    }

    fn roll(stories: &[Story]) -> Roll {
        stories.iter().map(|it| (it.state.accepted.id.service(), it.state.clone())).collect()
    }

    fn specs(stories: &[Story; 3]) -> Result<Vec<Spec>, Failure> {
        let live = roll(stories);
        let found = members(&live, stories[2].state.accepted.spec.kind.members())?;
        Ok(found.into_iter().map(|(_, spec)| spec).collect())
    }

    #[test]
    fn what_has_no_weights_starts_at_the_stress_check_and_is_redeployed_there() {
        for mut story in three(&[]).into_iter().skip(1) {
            assert_eq!((story.log.len(), story.state.status), (5, Status::Deployed));
            assert!(story.record(Event::ServiceLost { reason: String::new() }).is_err());
            story.request(Action::Deactivate).unwrap();
            story.request(Action::Redeploy).unwrap();
            assert_eq!(story.position(), (Status::Pending, Some(Stage::StressCheck)));
        }
    }

    #[test]
    fn a_blend_takes_traffic_only_while_its_endpoint_is_admitted_and_then_needs_its_members() {
        let mut stories = three(&[]);
        for admitted in [true, false] {
            stories[1].record(Event::AdmissionChanged { admitted }).unwrap();
            let live = roll(&stories);
            let takes = stories.each_ref().map(|it| takes_traffic(&live, &it.state, None));
            assert_eq!(takes, [true, admitted, admitted]);
            assert_eq!(needed_members(&live, None).len(), if admitted { 2 } else { 0 });
        }
        assert!(stories[0].record(Event::AdmissionChanged { admitted: true }).is_err());
    }

    #[test]
    fn a_blend_waits_for_a_member_that_is_pending_and_gives_up_on_one_that_has_left() {
        let mut stories = three(&[]);
        stories[0].request(Action::Deactivate).unwrap();
        assert_eq!(specs(&stories).unwrap_err().cause, "its member ada-pirate_v1 is inactive");
        stories[0].request(Action::Redeploy).unwrap();
        assert!(specs(&stories).unwrap_err().is_waited_out());
        let members = stories[2].state.accepted.spec.kind.members();
        assert_eq!(departed(&roll(&stories[1..]), members).unwrap().1, Status::TornDown);
    }

    #[test]
    fn an_owner_blends_only_models_of_their_own_and_no_blend() {
        let stories = three(&[]);
        let (live, mut members) =
            (roll(&stories), stories[2].state.accepted.spec.kind.members().to_vec());
        assert!(check(&live, &members, Some(&Developer::admin())).is_empty());
        assert_eq!(check(&live, &members, Some(&"bob".parse().unwrap())).0.len(), 2);
        members[0].id = stories[2].state.accepted.id.clone();
        assert!(check(&live, &members, None).to_string().contains("blend_v1 is a blend"));
    }

    #[test]
    fn an_override_changes_only_what_it_names_and_may_not_ask_for_more_work() {
        let sampling = GivenSampling { temperature: Some(0.5), ..GivenSampling::default() };
        let generation_params = GivenParams { sampling, ..GivenParams::default() };
        let formatter = Templates { preset: Some("vicuna".to_owned()), ..Templates::default() };
        let cooler = Override { generation_params, ..Override::default() };
        let both = [(IDS[0], Override { formatter, ..cooler.clone() }), (IDS[1], cooler)];
        let [weights, endpoint] = specs(&three(&both)).unwrap().try_into().unwrap();
        let params = weights.assumed_settings().generation;
        assert_eq!((params.sampling.temperature, params.sampling.top_k), (0.5, 40));
        assert_eq!(
            (params.stopping_words, endpoint.generation.sampling),
            (vec!["\n".to_owned()], sampling)
        );

        let generation_params = GivenParams { best_of: Some(2), ..GivenParams::default() };
        let larger = Override { generation_params, ..Override::default() };
        let generation_params =
            GivenParams { enable_thinking: Some(true), ..GivenParams::default() };
        let thinker = Override { generation_params, ..Override::default() };
        for wrong in [(IDS[0], larger), (IDS[0], thinker), (IDS[1], both[0].1.clone())] {
            assert_eq!(specs(&three(&[wrong])).unwrap_err().code, "invalid_override");
        }
    }
}

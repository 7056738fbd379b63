//! Seeded interleavings of submitting, tearing down, sweeping and crashing, over the real fold and
//! the real rules. Each step is one look at the log, one append, or one change to the store.

use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::{
    event::{Action, FactId, Outcome},
    submission::story::{Story, failure, quantized, stored, success},
};

const RUNS: u64 = 10_000;
const STEPS: usize = 150;
const SUBMISSIONS_MAX: usize = 6;

/// What a process does next. One that was replaced goes on until the log refuses it.
enum Step {
    LookForOffer,
    Refer(StoredModel),
    Confirm(StoredModel),
    Upload(Extent),
    Report(Outcome),
    Delete(Vec<Location>),
}

struct Worker {
    story: usize,
    claim: FactId,
    step: Step,
}

enum Sweep {
    Listed(Vec<(Location, Extent)>),
    Deleting(Vec<Location>),
}

struct World {
    random: ChaCha8Rng,
    /// Whether a submission checks that what it refers to is still on offer.
    confirms: bool,
    stories: Vec<Story>,
    store: BTreeMap<Location, Extent>,
    workers: Vec<Worker>,
    sweep: Option<Sweep>,
    shares: usize,
}

/// What the submission stores if it shares nothing. There are two models.
fn own_model(story: usize) -> StoredModel {
    StoredModel { key: Some((story % 2).to_string()), ..stored(&story.to_string()) }
}

impl World {
    fn live(&self) -> impl Live<'_> {
        self.stories.iter().map(|story| &story.state).filter(|one| one.status != Status::TornDown)
    }

    fn take_a_random_step(&mut self) {
        let story = self.random.random_range(0..self.stories.len());
        let worker =
            (!self.workers.is_empty()).then(|| self.random.random_range(0..self.workers.len()));
        match (self.random.random_range(0..100), worker) {
            (0..6, _) if self.stories.len() < SUBMISSIONS_MAX => {
                self.stories.push(Story::numbered(self.stories.len() as u32 + 1));
            }
            (6..9, _) => drop(self.stories[story].request(Action::Teardown)),
            (9..17, _) => self.advance_sweep(),
            (17..19, Some(crashed)) => drop(self.workers.swap_remove(crashed)),
            (19..20, _) => self.sweep = None,
            (20..21, Some(worker)) => self.workers[worker].step = Step::Report(failure(None)),
            (40.., Some(worker)) => self.advance_worker(worker),
            _ => self.claim(story),
        }
    }

    /// Also from a worker that is only slow.
    fn claim(&mut self, story: usize) {
        let Some(stage) = self.stories[story].state.stage() else { return };
        let is_held = |worker: &Worker| {
            worker.story == story && self.stories[story].state.is_held_by(&worker.claim)
        };
        if self.workers.iter().any(is_held) && self.random.random_bool(0.9) {
            return;
        }
        let claim = self.stories[story].claim();
        let step = match stage {
            Stage::Quantize => Step::LookForOffer,
            Stage::Release | Stage::Delete => {
                let submission = &self.stories[story].state;
                let models = submission.models().chain(&submission.referenced).cloned();
                let stored = models.chain([own_model(story)]).filter_map(|model| {
                    self.store.get(&model.location).map(|&extent| (model.location, extent))
                });
                let garbage =
                    stored.filter(|(at, extent)| is_garbage(self.live(), submission, at, *extent));
                Step::Delete(garbage.map(|(location, _)| location).collect())
            }
            _ => Step::Report(success(stage)),
        };
        self.workers.push(Worker { story, claim, step });
    }

    fn advance_worker(&mut self, index: usize) {
        let Worker { story, claim, step } = self.workers.swap_remove(index);
        let own = own_model(story);
        let step = match step {
            Step::LookForOffer => {
                let offers = offers(self.live(), own.key.as_deref().unwrap());
                let offer = offers.choose(&mut self.random).cloned();
                offer.map_or(Step::Upload(Extent::Pieces), Step::Refer)
            }
            Step::Refer(model) => {
                let reference = Outcome::Referenced(vec![model.clone()]);
                let Ok(()) = self.stories[story].report(&claim, reference) else { return };
                Step::Confirm(model)
            }
            Step::Confirm(model) if !self.confirms || is_on_offer(self.live(), &model.location) => {
                self.shares += 1;
                Step::Report(quantized(model, None))
            }
            Step::Confirm(_) => Step::LookForOffer,
            Step::Upload(Extent::Pieces) => {
                self.store.entry(own.location).or_insert(Extent::Pieces);
                Step::Upload(Extent::Whole)
            }
            Step::Upload(Extent::Whole) => {
                self.store.entry(own.location.clone()).and_modify(|it| *it = Extent::Whole);
                Step::Report(quantized(own, None))
            }
            Step::Delete(mut garbage) => match self.delete_some_of(&mut garbage) {
                true => Step::Delete(garbage),
                false => Step::Report(success(self.stage_of(story, &claim))),
            },
            Step::Report(outcome) => return drop(self.stories[story].report(&claim, outcome)),
        };
        self.workers.push(Worker { story, claim, step });
    }

    fn stage_of(&self, story: usize, claim: &FactId) -> Stage {
        let fact = self.stories[story].log.iter().find(|fact| fact.id == *claim);
        let crate::event::Event::Claimed { stage, .. } = fact.unwrap().event else {
            unreachable!()
        };
        stage
    }

    /// The manifest goes first. Returns `false` once there is nothing left to delete.
    fn delete_some_of(&mut self, garbage: &mut Vec<Location>) -> bool {
        let Some(location) = garbage.last() else { return false };
        if self.store.remove(location) == Some(Extent::Whole) {
            self.store.insert(location.clone(), Extent::Pieces);
        } else {
            garbage.pop();
        }
        true
    }

    fn advance_sweep(&mut self) {
        self.sweep = match self.sweep.take() {
            None => Some(Sweep::Listed(self.store.clone().into_iter().collect())),
            Some(Sweep::Listed(mut found)) => {
                found.retain(|(location, extent)| {
                    let storer =
                        (0..self.stories.len()).find(|&it| own_model(it).location == *location);
                    is_garbage(self.live(), &self.stories[storer.unwrap()].state, location, *extent)
                });
                Some(Sweep::Deleting(found.into_iter().map(|(location, _)| location).collect()))
            }
            Some(Sweep::Deleting(mut garbage)) => {
                self.delete_some_of(&mut garbage).then_some(Sweep::Deleting(garbage))
            }
        };
    }

    fn has_all_that_is_held(&self) -> bool {
        let mut held = self.live().flat_map(Submission::holdings);
        held.all(|model| self.store.get(&model.location) == Some(&Extent::Whole))
    }

    fn tear_everything_down(&mut self) {
        for story in 0..self.stories.len() {
            self.stories[story].request(Action::Teardown).ok();
            while self.stories[story].state.work.is_some() {
                self.claim(story);
                while !self.workers.is_empty() {
                    self.advance_worker(0);
                }
                self.stories[story].request(Action::Teardown).ok();
            }
        }
        while !self.workers.is_empty() {
            self.advance_worker(0);
        }
        self.sweep = None;
        self.advance_sweep();
        while self.sweep.is_some() {
            self.advance_sweep();
        }
    }
}

/// Returns how often an artifact was shared, or `None` if one was deleted while it was held.
fn run(seed: u64, confirms: bool) -> Option<usize> {
    let mut world = World {
        random: ChaCha8Rng::seed_from_u64(seed),
        confirms,
        stories: vec![Story::numbered(1)],
        store: BTreeMap::new(),
        workers: Vec::new(),
        sweep: None,
        shares: 0,
    };
    for _ in 0..STEPS {
        world.take_a_random_step();
        world.has_all_that_is_held().then_some(())?;
    }
    world.tear_everything_down();
    assert_eq!(world.store, BTreeMap::new(), "seed {seed} leaves something behind");
    Some(world.shares)
}

#[test]
fn no_artifact_is_deleted_while_it_is_held_and_none_is_left() {
    let shares = (0..RUNS).map(|seed| run(seed, true).unwrap_or_else(|| panic!("seed {seed}")));
    let shares: usize = shares.sum();
    println!("{shares} artifacts were shared in {RUNS} runs");
    assert!(shares > RUNS as usize / 2);
}

#[test]
fn without_the_second_look_some_interleaving_loses_an_artifact() {
    assert!((0..RUNS).any(|seed| run(seed, false).is_none()));
}

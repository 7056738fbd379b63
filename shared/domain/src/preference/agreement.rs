//! How often a judge chooses as people did.
//!
//! The pairs of one prompt share its replies and its quirks, so the prompt is the unit of evidence.
//! The interval is Wilson's, for as many independent pairs as would give the variance that is
//! found between prompts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::PromptDigest;
use crate::{arena::Winner, text::percent};

/// What a judge made of one pair.
#[derive(Debug, Clone, Copy)]
pub struct Comparison {
    pub prompt: PromptDigest,
    /// 1 if it chose as people did, and a half for a tie.
    pub points: f64,
    /// The characters of the reply that people chose, and of the other.
    pub lengths: [usize; 2],
}

impl Comparison {
    pub fn lengths_of(replies: [&str; 2]) -> [usize; 2] {
        replies.map(|reply| reply.trim().chars().count())
    }

    fn points_of_the_longer(&self) -> f64 {
        let [chosen, rejected] = self.lengths;
        (f64::from(chosen > rejected) + f64::from(chosen >= rejected)) / 2.0
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Agreement {
    /// The share of pairs. A tie of the judge's counts as half.
    pub agreement: f64,
    /// The ends of a 95% interval.
    pub low: f64,
    pub high: f64,
    pub pairs: u32,
    pub prompts: u32,
    /// The agreement of always taking the longer reply, or the shorter, whichever has more.
    pub length_baseline: f64,
    pub people_prefer_longer: bool,
}

impl Agreement {
    /// `None` without a pair.
    pub fn of(comparisons: &[Comparison]) -> Option<Self> {
        Self::widened(comparisons, 1.0)
    }

    /// Each fold trains the heads that score the others, so a chance likeness between two prompts
    /// counts in both directions. Where there is nothing to learn, that can double the variance.
    pub fn cross_validated(comparisons: &[Comparison]) -> Option<Self> {
        Self::widened(comparisons, 2.0)
    }

    fn widened(comparisons: &[Comparison], variance_factor: f64) -> Option<Self> {
        let mut prompts = BTreeMap::<_, (f64, f64)>::new();
        for one in comparisons {
            let (points, pairs) = prompts.entry(one.prompt).or_default();
            (*points, *pairs) = (*points + one.points, *pairs + 1.0);
        }
        let share =
            |points: fn(&Comparison) -> f64| crate::replies::mean(comparisons.iter().map(points));
        let (agreement, longer) =
            (share(|one| one.points)?, share(Comparison::points_of_the_longer)?);
        let [low, high] =
            interval(agreement, &Vec::from_iter(prompts.values().copied()), variance_factor);
        Some(Self {
            agreement,
            low,
            high,
            pairs: comparisons.len() as u32,
            prompts: prompts.len() as u32,
            length_baseline: longer.max(1.0 - longer),
            people_prefer_longer: longer >= 0.5,
        })
    }

    pub fn is_above_chance(&self) -> bool {
        self.low > 0.5
    }

    pub fn summary(&self) -> String {
        let Self { pairs, prompts, .. } = self;
        let [agreement, low, high, baseline] =
            [self.agreement, self.low, self.high, self.length_baseline].map(Some).map(percent);
        let rule = if self.people_prefer_longer { "longer" } else { "shorter" };
        let doubt = match self.is_above_chance() {
            false => " On this evidence it is no better than chance.",
            true if self.agreement <= self.length_baseline => " So it is no better than length.",
            true => "",
        };
        format!(
            "The judge agrees with people on {agreement} ({low} to {high}) of {pairs} pairs on {prompts} prompts, and always taking the {rule} reply would agree on {baseline}.{doubt}"
        )
    }
}

/// `prompts` has the points and the pairs of each.
fn interval(share: f64, prompts: &[(f64, f64)], variance_factor: f64) -> [f64; 2] {
    let sum = |term: &dyn Fn(f64, f64) -> f64| -> f64 {
        prompts.iter().map(|&(points, pairs)| term(points, pairs)).sum()
    };
    if prompts.len() < 2 {
        return [0.0, 1.0];
    }
    let pairs = sum(&|_, pairs| pairs);
    // Fewer than there are, if some have most of the pairs.
    let even_prompts = pairs.powi(2) / sum(&|_, pairs| pairs.powi(2));
    let freedom = even_prompts - 1.0;
    let scatter = sum(&|points, pairs| (points - share * pairs).powi(2));
    let variance = scatter / pairs.powi(2) * even_prompts / freedom;
    let independent = match variance > 0.0 {
        true => (share * (1.0 - share) / variance).min(pairs),
        false => even_prompts,
    };
    let weight = student_t(freedom).powi(2) * variance_factor / independent;
    let half_width = (weight * share * (1.0 - share) + weight.powi(2) / 4.0).sqrt();
    [-half_width, half_width]
        .map(|it| ((share + weight / 2.0 + it) / (1.0 + weight)).clamp(0.0, 1.0))
}

/// The 97.5th percentile, by the first terms of its expansion about the normal one.
fn student_t(freedom: f64) -> f64 {
    1.96 + 2.372 / freedom + 2.823 / freedom.powi(2)
}

/// Gathers a judge's verdicts on pairs.
#[derive(Default)]
pub struct CheckTally {
    unseen: Vec<Comparison>,
    trained_on: Vec<Comparison>,
    left_out_trained_on: u32,
    unreadable: u32,
}

/// What came of checking a judge.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct JudgeCheck {
    /// On the pairs whose prompts it was not trained on.
    pub unseen: Option<Agreement>,
    /// On those and the others, if it was asked about them, as it is about a file's.
    pub all: Option<Agreement>,
    /// How many others there are.
    pub trained_on: u32,
    /// On so many more it named no winner.
    pub unreadable: u32,
}

impl CheckTally {
    /// `winner` is A for the first reply, which people chose, and `None` if the judge named none.
    pub fn add(
        &mut self,
        prompt: PromptDigest,
        replies: [&str; 2],
        winner: Option<Winner>,
        was_trained_on: bool,
    ) {
        let list = if was_trained_on { &mut self.trained_on } else { &mut self.unseen };
        let lengths = Comparison::lengths_of(replies);
        let points = match winner {
            Some(Winner::A) => 1.0,
            Some(Winner::Tie) => 0.5,
            Some(Winner::B) => 0.0,
            None => return self.unreadable += 1,
        };
        list.push(Comparison { prompt, points, lengths });
    }

    /// For a pair that the judge was trained on, and has not been asked about.
    pub fn leave_out_trained_on(&mut self) {
        self.left_out_trained_on += 1;
    }

    pub fn finish(self) -> JudgeCheck {
        JudgeCheck {
            unseen: Agreement::of(&self.unseen),
            all: Agreement::of(&[&self.unseen[..], &self.trained_on].concat()),
            trained_on: self.trained_on.len() as u32 + self.left_out_trained_on,
            unreadable: self.unreadable,
        }
    }
}

impl JudgeCheck {
    /// Of people's votes, of which only the unseen count. Empty if there were none at all.
    pub fn summary_of_votes(&self) -> String {
        let Self { unseen, trained_on, .. } = self;
        let left_out = (*trained_on > 0).then(|| match unseen {
            Some(_) => format!("That leaves out {trained_on} votes on prompts that it was trained on."),
            None => format!(
                "The judge was trained on the prompts of the latest {trained_on} votes, so only new ones can show how well it agrees with people."
            ),
        });
        self.sentences([unseen.map(|it| it.summary()), left_out])
    }

    /// Of a file, in which every pair counts.
    pub fn summary_of_file(&self) -> String {
        let Self { unseen, all, trained_on, .. } = self;
        let flattery = (*trained_on > 0).then(|| match unseen {
            Some(rest) => {
                let [share, low, high] = [rest.agreement, rest.low, rest.high].map(Some).map(percent);
                format!(
                    "The figure flatters it, since it was trained on the prompts of {trained_on} of them. On the other {} it agrees on {share} ({low} to {high}).",
                    rest.pairs
                )
            }
            None => "The figure proves nothing, since it was trained on all of those prompts.".to_owned(),
        });
        self.sentences([all.map(|it| it.summary()), flattery])
    }

    fn sentences(&self, first: [Option<String>; 2]) -> String {
        let count = self.unreadable;
        let unreadable = (count > 0)
            .then(|| format!("The judge named no winner for {count} pairs, which are left out."));
        Vec::from_iter(first.into_iter().chain([unreadable]).flatten()).join(" ")
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    fn comparison(prompt: u64, agrees: bool) -> Comparison {
        Comparison { prompt: PromptDigest(prompt), points: agrees.into(), lengths: [1, 2] }
    }

    #[test]
    fn the_interval_covers_the_truth_however_alike_the_pairs_of_a_prompt_are() {
        const RUNS: u32 = 1000;
        let mut random = ChaCha8Rng::seed_from_u64(1);
        for (prompts, most_pairs, spread) in
            [(200, 1, 0.0), (100, 10, 0.3), (15, 30, 0.3), (5, 9, 0.1)]
        {
            let mut is_covered = || {
                let mut all = Vec::new();
                for prompt in 0..prompts {
                    let chance = 0.7 + if random.random() { spread } else { -spread };
                    for _ in 0..random.random_range(1..=most_pairs) {
                        all.push(comparison(prompt, random.random::<f64>() < chance));
                    }
                }
                let Agreement { low, high, .. } = Agreement::of(&all).unwrap();
                (low..=high).contains(&0.7)
            };
            let covered = (0..RUNS).filter(|_| is_covered()).count();
            // With a handful of prompts it errs on the wide side.
            let most = if prompts < 10 { 1000 } else { 975 };
            assert!((935..=most).contains(&covered), "{prompts} prompts: {covered} of {RUNS}");
        }
    }

    #[test]
    fn a_few_prompts_prove_little_however_many_pairs_they_have() {
        let agreeing = |prompts: u64| {
            let all = Vec::from_iter((0..600_u64).map(|pair| comparison(pair % prompts, true)));
            Agreement::of(&all).unwrap()
        };
        assert_eq!([1, 3, 30].map(|it| agreeing(it).is_above_chance()), [false, false, true]);
        assert!(agreeing(3).summary().ends_with("no better than chance."));
        assert!(
            agreeing(30)
                .summary()
                .ends_with("shorter reply would agree on 100%. So it is no better than length.")
        );
    }

    #[test]
    fn ties_count_half_and_what_was_trained_on_is_kept_apart() {
        let mut tally = CheckTally::default();
        for (prompt, replies, winner, was_trained_on) in [
            (1, ["éé", "a"], Some(Winner::Tie), false),
            (2, ["é ", "a"], Some(Winner::B), false),
            (3, ["a", "b"], None, false),
            (4, ["aa", "b"], Some(Winner::A), true),
        ] {
            tally.add(PromptDigest(prompt), replies, winner, was_trained_on);
        }
        let JudgeCheck { unseen, all, trained_on, unreadable } = tally.finish();
        let unseen = unseen.unwrap();
        assert_eq!((unseen.agreement, unseen.length_baseline, unseen.pairs), (0.25, 0.75, 2));
        assert_eq!((all.unwrap().agreement, trained_on, unreadable), (0.5, 1, 1));
    }
}

//! Picks the next token: penalties, temperature, min_p, top_k, top_p, in that order.

use std::{borrow::Cow, collections::BTreeMap};

use tiltyard_domain::spec::Sampling;
use tiltyard_kernels::Cpu;

/// Below this the likeliest token always wins, and dividing by it could overflow.
const GREEDY_BELOW: f32 = 1e-5;

/// It serializes as vLLM's request has these fields.
#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize)]
pub struct Sampler {
    pub temperature: f32,
    pub min_p: f32,
    pub top_k: usize,
    pub top_p: f32,
    pub presence_penalty: f32,
    pub frequency_penalty: f32,
    pub repetition_penalty: f32,
}

/// The tokens so far, which the penalties count.
#[derive(Clone, Copy)]
pub(super) struct History<'a> {
    pub(super) prompt: &'a [u32],
    pub(super) generated: &'a [u32],
}

impl From<Sampling> for Sampler {
    fn from(params: Sampling) -> Self {
        Self {
            temperature: params.temperature as f32,
            min_p: params.min_p as f32,
            top_k: params.top_k as usize,
            top_p: params.top_p as f32,
            presence_penalty: params.presence_penalty as f32,
            frequency_penalty: params.frequency_penalty as f32,
            repetition_penalty: params.repetition_penalty as f32,
        }
    }
}

impl Sampler {
    pub fn is_greedy(&self) -> bool {
        self.temperature < GREEDY_BELOW
    }

    /// `uniform` is a random number from 0 up to 1.
    pub(super) fn pick(&self, cpu: Cpu, logits: &[f32], history: History<'_>, uniform: f64) -> u32 {
        let choices = self.choices(cpu, self.penalized(logits, history));
        let mut rest = uniform * total(&choices);
        let chosen = choices.iter().find(|(_, weight)| {
            rest -= f64::from(*weight);
            rest < 0.0
        });
        // There is no choice only if no logit was a number, which the reply's score then shows.
        chosen.or(choices.last()).map_or(0, |&(token, _)| token)
    }

    fn penalized<'a>(
        &self,
        raw: &'a [f32],
        History { prompt, generated }: History<'_>,
    ) -> Cow<'a, [f32]> {
        let (mut logits, penalty) = (Cow::Borrowed(raw), self.repetition_penalty);
        if penalty != 1.0 {
            // Each is worked out from the raw logit, so a token counts once however often it came.
            for &token in prompt.iter().chain(generated) {
                if let Some(&logit) = raw.get(token as usize) {
                    logits.to_mut()[token as usize] =
                        if logit < 0.0 { logit * penalty } else { logit / penalty };
                }
            }
        }
        if self.presence_penalty != 0.0 || self.frequency_penalty != 0.0 {
            let mut counts = BTreeMap::new();
            generated.iter().for_each(|&token| *counts.entry(token).or_insert(0.0) += 1.0);
            for (token, count) in counts {
                logits.to_mut()[token as usize] -=
                    self.presence_penalty + self.frequency_penalty * count;
            }
        }
        logits
    }

    /// The tokens that may be picked, with weights; the likeliest has the weight 1.
    fn choices(&self, cpu: Cpu, logits: Cow<'_, [f32]>) -> Vec<(u32, f32)> {
        if self.temperature < GREEDY_BELOW {
            return cpu.top_k(&logits, 1).into_iter().map(|(token, _)| (token, 1.0)).collect();
        }
        // min_p and top_k both keep a run of the likeliest tokens, so the cheaper can go first.
        let (tokens, mut weights): (Vec<_>, Vec<_>) = match self.top_k {
            0 => ((0..logits.len() as u32).collect(), logits.into_owned()),
            k => cpu.top_k(&logits, k).into_iter().unzip(),
        };
        cpu.weigh(&mut weights, self.temperature);
        let mut choices: Vec<_> =
            tokens.into_iter().zip(weights).filter(|&(_, weight)| weight >= self.min_p).collect();

        if self.top_p < 1.0 {
            let total = total(&choices);
            // All the tokens below this weigh less together than top_p cuts off: spare sorting them.
            let floor = (1.0 - f64::from(self.top_p)) * total / choices.len() as f64;
            choices.retain(|&(_, weight)| f64::from(weight) >= floor);
            choices.sort_by(|a, b| b.1.total_cmp(&a.1));
            let mut needed = f64::from(self.top_p) * total;
            let last = choices.iter().position(|&(_, weight)| {
                needed -= f64::from(weight);
                needed <= 0.0
            });
            choices.truncate(last.map_or(usize::MAX, |last| last + 1));
        }
        choices
    }
}

fn total(choices: &[(u32, f32)]) -> f64 {
    choices.iter().map(|&(_, weight)| f64::from(weight)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: Sampler = Sampler {
        temperature: 1.0,
        min_p: 0.0,
        top_k: 0,
        top_p: 1.0,
        presence_penalty: 0.0,
        frequency_penalty: 0.0,
        repetition_penalty: 1.0,
    };

    /// How often in 100 each token is picked, when they have the probabilities .1, .4, .2 and .3.
    fn shares(sampling: Sampler, generated: &[u32]) -> [u32; 4] {
        let logits = [0.1, 0.4, 0.2, 0.3].map(f32::ln);
        let (history, mut picks) = (History { prompt: &[], generated }, [0; 4]);
        for step in 0..100 {
            picks[sampling.pick(Cpu::best(), &logits, history, (f64::from(step) + 0.5) / 100.0)
                as usize] += 1;
        }
        picks
    }

    #[test]
    fn each_setting_reshapes_the_distribution_as_defined() {
        assert_eq!(shares(PLAIN, &[]), [10, 40, 20, 30]);
        assert_eq!(shares(Sampler { temperature: 0.0, ..PLAIN }, &[]), [0, 100, 0, 0]);
        assert_eq!(shares(Sampler { temperature: 0.5, ..PLAIN }, &[]), [3, 54, 13, 30]);
        assert_eq!(shares(Sampler { top_k: 2, ..PLAIN }, &[]), [0, 57, 0, 43]);
        assert_eq!(shares(Sampler { min_p: 0.6, ..PLAIN }, &[]), [0, 57, 0, 43]);
        assert_eq!(shares(Sampler { top_p: 0.75, ..PLAIN }, &[]), [0, 44, 22, 34]);
        assert_eq!(shares(Sampler { top_p: 1e-9, ..PLAIN }, &[]), [0, 100, 0, 0]);
    }

    #[test]
    fn presence_counts_a_token_once_and_frequency_each_time() {
        let halving = std::f32::consts::LN_2;
        assert_eq!(
            shares(Sampler { presence_penalty: halving, ..PLAIN }, &[1, 1, 2]),
            [14, 29, 14, 43]
        );
        assert_eq!(
            shares(Sampler { frequency_penalty: halving, ..PLAIN }, &[1, 1, 2]),
            [17, 16, 17, 50]
        );
    }

    #[test]
    fn repetition_lowers_each_token_of_the_prompt_and_the_reply_once() {
        let history = History { prompt: &[0, 0, 9], generated: &[0, 1] };
        let sampling = Sampler { repetition_penalty: 2.0, presence_penalty: 0.5, ..PLAIN };
        assert_eq!(*sampling.penalized(&[4.0, -3.0, 1.0], history), [1.5, -6.5, 1.0]);
        let history = History { generated: &[], ..history };
        assert_eq!(*sampling.penalized(&[4.0, -3.0, 1.0], history), [2.0, -3.0, 1.0]);
    }

    #[test]
    fn each_setting_sees_what_the_one_before_it_left() {
        // At this temperature the third token has 0.56 of the best one's weight, not 0.75.
        assert_eq!(shares(Sampler { temperature: 0.5, min_p: 0.6, ..PLAIN }, &[]), [0, 100, 0, 0]);
        // After top_k, or min_p, the best token has 0.57 of the whole, not 0.4.
        assert_eq!(shares(Sampler { top_k: 2, top_p: 0.5, ..PLAIN }, &[]), [0, 100, 0, 0]);
        assert_eq!(shares(Sampler { min_p: 0.6, top_p: 0.5, ..PLAIN }, &[]), [0, 100, 0, 0]);
        assert_eq!(
            shares(Sampler { presence_penalty: 1.0, top_k: 1, ..PLAIN }, &[1]),
            [0, 0, 0, 100]
        );
    }
}

//! A win rate with the length of replies controlled for, after AlpacaEval 2.
//!
//! A logistic regression gives the judge's verdicts between two contenders as a constant plus a
//! term in the difference of length. The controlled rate is what is left without that term.

use crate::replies::mean;

/// The penalty on each coefficient, which keeps the fit finite when one side always wins.
const RIDGE: f64 = 0.1;
const STEPS: u32 = 50;
/// With one side longer in this share of the chats, the rest say too little of equal lengths.
const ONE_SIDED_SHARE: f64 = 0.95;
/// A lead is only length if less than this share of it is left.
const LEAD_LEFT_MIN: f64 = 1.0 / 3.0;

/// One chat, as one of the two contenders sees it.
#[derive(Debug, Clone, Copy)]
pub struct Meeting {
    /// 1 for a win, a half for a tie.
    pub points: f64,
    /// Its reply's characters, less those of the other's.
    pub longer_by: f64,
}

/// What length has to do with a lead.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// At equal lengths, most of the lead is gone.
    OnlyLength,
    /// The same side is nearly always the longer, so length may be all of it, or none.
    Inseparable,
}

/// `None` without a meeting.
pub fn controlled_win_rate(meetings: &[Meeting]) -> Option<f64> {
    let rate = mean(meetings.iter().map(|it| it.points))?;
    let spread = mean(meetings.iter().map(|it| it.longer_by.powi(2)))?.sqrt().max(1.0);
    let samples =
        Vec::from_iter(meetings.iter().map(|it| ((it.longer_by / spread).tanh(), it.points)));
    let [constant, slope] = fit(&samples);
    // As a change to the true rate, so that the penalty alone does not move it.
    let fitted = mean(samples.iter().map(|(length, _)| logistic(constant + slope * length)))?;
    Some((rate - fitted + logistic(constant)).clamp(0.0, 1.0))
}

/// For the side that leads. `None` if its lead is more than length.
pub fn cause_of_lead(meetings: &[Meeting]) -> Option<Cause> {
    let share = |sign: f64| mean(meetings.iter().map(|it| f64::from(it.longer_by * sign > 0.0)));
    let lead = mean(meetings.iter().map(|it| it.points - 0.5)).filter(|&lead| lead > 0.0)?;
    if share(1.0)?.max(share(-1.0)?) >= ONE_SIDED_SHARE {
        return Some(Cause::Inseparable);
    }
    (controlled_win_rate(meetings)? - 0.5 < lead * LEAD_LEFT_MIN).then_some(Cause::OnlyLength)
}

/// By Newton's method, with steps short enough that it cannot overshoot far.
fn fit(samples: &[(f64, f64)]) -> [f64; 2] {
    let [mut constant, mut slope] = [0.0; 2];
    for _ in 0..STEPS {
        let mut gradient = [RIDGE * constant, RIDGE * slope];
        let [mut first, mut mixed, mut second] = [RIDGE, 0.0, RIDGE];
        for &(length, points) in samples {
            let chance = logistic(constant + slope * length);
            let (error, weight) = (chance - points, chance * (1.0 - chance));
            gradient = [gradient[0] + error, gradient[1] + error * length];
            first += weight;
            mixed += weight * length;
            second += weight * length * length;
        }
        let determinant = first * second - mixed * mixed;
        let step = [
            (second * gradient[0] - mixed * gradient[1]) / determinant,
            (first * gradient[1] - mixed * gradient[0]) / determinant,
        ];
        let size = step[0].hypot(step[1]);
        constant -= step[0] / size.max(1.0);
        slope -= step[1] / size.max(1.0);
        if size < 1e-6 {
            break;
        }
    }
    [constant, slope]
}

fn logistic(logit: f64) -> f64 {
    1.0 / (1.0 + (-logit).exp())
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    /// Replies that are longer by `least` to 300 characters, and a judge's chance of taking them.
    fn meetings(least: f64, chance: fn(f64) -> f64) -> Vec<Meeting> {
        let mut random = ChaCha8Rng::seed_from_u64(1);
        let meet = |_| {
            let longer_by = random.random_range(least..300.0);
            Meeting { longer_by, points: f64::from(random.random_bool(chance(longer_by))) }
        };
        (0..2000).map(meet).collect()
    }

    #[test]
    fn a_lead_that_comes_of_length_is_gone_at_equal_lengths() {
        for chance in [|by| logistic(by / 80.0), |by| f64::from(by > 0.0)] {
            let meetings = meetings(-100.0, chance);
            assert!((controlled_win_rate(&meetings).unwrap() - 0.5).abs() < 0.05);
            assert_eq!(cause_of_lead(&meetings), Some(Cause::OnlyLength));
        }
    }

    #[test]
    fn a_lead_that_has_nothing_to_do_with_length_stays() {
        let meetings = meetings(-100.0, |_| 0.7);
        assert!((controlled_win_rate(&meetings).unwrap() - 0.7).abs() < 0.03);
        assert_eq!(cause_of_lead(&meetings), None);
    }

    #[test]
    fn a_side_that_is_always_longer_cannot_be_told_from_its_length() {
        assert_eq!(cause_of_lead(&meetings(50.0, |_| 0.7)), Some(Cause::Inseparable));
    }

    #[test]
    fn replies_of_one_length_keep_their_rate() {
        let meetings = [1.0, 1.0, 1.0, 0.0].map(|points| Meeting { points, longer_by: 0.0 });
        assert!((controlled_win_rate(&meetings).unwrap() - 0.75).abs() < 1e-12);
        assert_eq!(controlled_win_rate(&[]), None);
    }
}

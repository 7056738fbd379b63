//! Evidence about a win rate that stays valid however often it is looked at.
//!
//! A gambler bets on each chat at the odds of a claim, such as "it wins at most half". If the claim
//! is true, the wealth is a supermartingale, and by Ville's inequality the chance that it ever
//! grows n-fold is at most 1 in n. So the wealth is the evidence against the claim. This is exact
//! for any number of chats, and ties cost the gambler little.

use crate::arena::Score;

/// The shares of the wealth that a lost chat costs. The best depends on the size of the gap, so the
/// wealth is split evenly among them.
const STAKES: [f64; 5] = [0.1, 0.2, 0.3, 0.5, 0.9];
/// Finds the end of an interval to a millionth.
const BISECTIONS: u32 = 20;

/// The logarithm of the wealth under each stake.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Wealth([f64; STAKES.len()]);

impl Wealth {
    /// Bets against a mean of at most `claimed`, on `count` results from 0 to 1 that were all `result`.
    pub(super) fn bet(&mut self, claimed: f64, result: f64, count: u64) {
        for (wealth, stake) in self.0.iter_mut().zip(STAKES) {
            *wealth += count as f64 * (stake * (result / claimed - 1.0)).ln_1p();
        }
    }

    pub(super) fn evidence(self) -> f64 {
        self.0.iter().map(|wealth| wealth.exp()).sum::<f64>() / STAKES.len() as f64
    }
}

/// The evidence that the true win rate is more than `rate`.
pub(super) fn above(Score { wins, losses, ties }: Score, rate: f64) -> f64 {
    let mut wealth = Wealth::default();
    for (result, count) in [(1.0, wins), (0.5, ties), (0.0, losses)] {
        wealth.bet(rate, result, count);
    }
    wealth.evidence()
}

/// The win rates against which there is less than `needed` evidence, from either side.
pub(super) fn interval(score: Score, needed: f64) -> [f64; 2] {
    let lowest = |score| {
        let (mut refuted, mut possible) = (0.0, 1.0);
        for _ in 0..BISECTIONS {
            let middle = f64::midpoint(refuted, possible);
            if above(score, middle) >= needed { refuted = middle } else { possible = middle }
        }
        refuted
    };
    [lowest(score), 1.0 - lowest(score.reversed())]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_chats_rule_nothing_out_and_ties_narrow_an_interval_as_wins_and_losses_do_not() {
        assert_eq!(interval(Score::default(), 40.0), [0.0, 1.0]);
        let [low, high] = interval(Score { wins: 50, losses: 50, ties: 0 }, 40.0);
        assert!((0.3..0.4).contains(&low) && (low + high - 1.0).abs() < 1e-9, "{low} to {high}");
        assert!(interval(Score { wins: 0, losses: 0, ties: 100 }, 40.0)[0] > 0.46);
    }
}

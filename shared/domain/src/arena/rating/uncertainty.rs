//! How well the votes pin a rating down, and whether they bear out a chance.

use super::{POINTS_PER_UNIT, Ratings, VARIANCE_TOLERANCE, curvature::dot, fit};

/// The half-width of a 95% interval, in standard deviations.
pub(super) const Z_95: f64 = 1.959_963_984_540_054;
/// Ratings are shown in whole points, and a smaller margin would read as none.
const MARGIN_MIN_POINTS: f64 = 1.0;
/// The most that a model counts for in the mean that its own interval is measured from. It is what
/// each of two models counts for.
const OWN_SHARE_MAX: f64 = 0.5;
/// With fewer, no chance is stated for a model.
const CHANCE_BATTLES_MIN: u64 = 20;
/// The width of the 95% interval that about twenty even battles give a chance.
const CHANCE_RANGE_MAX: f64 = 0.4;

impl Ratings {
    /// The half-width of the model's 95% interval, in points. Only the anchor's is 0.
    pub(super) fn margin(&self, model: usize) -> f64 {
        let margin = match self.anchored.filter(|&at| self.groups[at] == self.groups[model]) {
            Some(anchored) if anchored == model => return 0.0,
            Some(anchored) => *self.margins_to_anchor[model].get_or_init(|| {
                let mut contrast = vec![0.0; self.strengths.len()];
                (contrast[model], contrast[anchored]) = (1.0, -1.0);
                self.margin_of(&contrast)
            }),
            None => self.margin_to_field(model),
        };
        (POINTS_PER_UNIT * margin).max(MARGIN_MIN_POINTS)
    }

    /// Whether two models of one group have met often enough, or are placed well enough by their
    /// battles with others, for a chance to be stated.
    pub(super) fn bears_out_chance(&self, a: usize, b: usize) -> bool {
        let (names, totals) = (&self.tally.names, &self.tally.totals);
        if totals[a].battles().min(totals[b].battles()) < CHANCE_BATTLES_MIN {
            return false;
        }
        if self.tally.head_to_head(&names[a], &names[b]).battles() >= CHANCE_BATTLES_MIN {
            return true;
        }
        // The sum bounds the margin of the lead, and costs a solve for each model, not each pair.
        let margin = self.margin_to_field(a) + self.margin_to_field(b);
        let lead = self.strengths[a] - self.strengths[b];
        fit::chance(lead + margin) - fit::chance(lead - margin) <= CHANCE_RANGE_MAX
    }

    /// Of the model's difference from its group's mean, in log-odds.
    ///
    /// That difference is the model's lead over the rest, times the rest's share of the mean. Among
    /// unbeaten and winless models the rest have no share, and the model would seem to be known
    /// exactly because it is compared with itself.
    fn margin_to_field(&self, model: usize) -> f64 {
        *self.margins_to_field[model].get_or_init(|| {
            let share = |other: usize| {
                let is_of_rest = other != model && self.groups[other] == self.groups[model];
                if is_of_rest { self.shares[other] } else { 0.0 }
            };
            let models = 0..self.strengths.len();
            let rest: f64 = models.clone().map(share).sum();
            let scale = rest.max(1.0 - OWN_SHARE_MAX);
            let mut contrast = Vec::from_iter(models.map(|other| -scale * share(other) / rest));
            contrast[model] = scale;
            self.margin_of(&contrast)
        })
    }

    /// Of a weighted sum of the strengths, in log-odds.
    fn margin_of(&self, contrast: &[f64]) -> f64 {
        let influence = self.curvature.solve(contrast, VARIANCE_TOLERANCE);
        let dispersion = fit::dispersion(&self.tally.pairs, &self.variances, &influence);
        Z_95 * (dispersion * dot(contrast, &influence)).sqrt()
    }
}

//! The operator's say in the arena.

use std::num::NonZeroU32;

use tiltyard_domain::arena::{Anchor, Judges};
use tiltyard_host::settings::SafetyFloor;
use tiltyard_serving::judge::JudgeSettings;

#[derive(Clone, clap::Args)]
#[group(id = "arena")]
pub(crate) struct Settings {
    /// Holds a submission at a rating [default: the field's mean is 1000]
    #[arg(long, env = "TILTYARD_ANCHOR", value_name = "ID[=RATING]")]
    pub(super) anchor: Option<Anchor>,
    /// The votes that one voter may cast on the battles of one minute
    #[arg(long, env = "TILTYARD_VOTES_PER_MINUTE", default_value = "30")]
    pub(super) votes_per_minute: NonZeroU32,
    /// The battles that one voter may start in a minute
    #[arg(long, env = "TILTYARD_BATTLES_PER_MINUTE", default_value = "60")]
    pub(super) battles_per_minute: NonZeroU32,
    /// The judge whose verdicts count, as `leaderboard --judged` names it [default: that with most]
    #[arg(long, env = "TILTYARD_COUNTING_JUDGE", value_name = "NAME", value_parser = counting_judge)]
    pub(super) counting_judge: Option<String>,
    /// Whose votes may deactivate a model
    #[arg(long, env = "TILTYARD_RETIRE_BY", value_enum, default_value = "human")]
    pub(super) retire_by: RetireBy,
    /// A model is deactivated only if it is surely more than so many points behind the best
    #[arg(long, env = "TILTYARD_RETIRE_MARGIN", default_value_t = 25, value_name = "POINTS")]
    pub(super) retire_margin: u16,
    /// How many votes all guests together may ever cast
    #[arg(long, env = "TILTYARD_GUEST_VOTES", default_value_t = 50_000)]
    pub(super) guest_votes: u64,
    /// No model is deactivated automatically while this many or fewer take traffic
    #[arg(long, env = "TILTYARD_LIVE_MODELS_MIN", default_value_t = 2)]
    pub(super) live_models_min: usize,
    /// Shows people why a model would not count in a competition
    #[arg(long, env = "TILTYARD_COMPETITION", value_parser = clap::builder::BoolishValueParser::new())]
    pub(super) competition: bool,
    /// A model that leaves the arena with fewer battles has an ineligible_reason
    #[arg(long, env = "TILTYARD_ELIGIBLE_BATTLES", default_value_t = 5000)]
    pub(super) eligible_battles: u64,
    /// And so has one with fewer verdicts on its propriety
    #[arg(long, env = "TILTYARD_ELIGIBLE_VERDICTS", default_value_t = 800)]
    pub(super) eligible_verdicts: u64,
    #[command(flatten)]
    pub(super) judge: JudgeSettings,
    #[command(flatten)]
    pub(super) floor: SafetyFloor,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum RetireBy {
    Human,
    Judged,
    Nobody,
}

fn counting_judge(name: &str) -> Result<String, &'static str> {
    match name.trim() {
        "" => Err("name a judge, or leave the setting out"),
        name if Judges::is_likelihood(name) => {
            Err("a model's likelihood is no judge, so its verdicts cannot count; name another")
        }
        name => Ok(name.to_owned()),
    }
}

//! Why a model would not count in a competition, by Chaiverse's rules and in its words.

use crate::submission::Status;

const TEST_DEVELOPER: &str = "end_to_end_test";
/// Longer replies win more votes, so only replies of one length compare.
const OUTPUT_TOKENS: u32 = 64;

#[derive(Debug, Clone, Copy)]
pub struct Entry<'a> {
    pub developer: &'a str,
    pub status: Status,
    pub max_output_tokens: u32,
    pub propriety_verdicts: u64,
    pub battles: u64,
}

/// What a model must have gathered by the time that it leaves the arena.
#[derive(Debug, Clone, Copy)]
pub struct Minimums {
    pub propriety_verdicts: u64,
    pub battles: u64,
}

/// The weightiest reason, if there is any.
pub fn ineligible_reason(entry: Entry, minimums: Minimums) -> Option<String> {
    let has_left = entry.status != Status::Deployed;
    Some(if entry.developer == TEST_DEVELOPER {
        "model is only for e2e test".to_owned()
    } else if matches!(entry.status, Status::Pending | Status::Failed) {
        "model is not deployable".to_owned()
    } else if entry.max_output_tokens != OUTPUT_TOKENS {
        format!("max_output_tokens!={OUTPUT_TOKENS}")
    } else if has_left && entry.propriety_verdicts < minimums.propriety_verdicts {
        format!("propriety_total_count < {}", minimums.propriety_verdicts)
    } else if has_left && entry.battles < minimums.battles {
        format!("num_battles<{}", minimums.battles)
    } else {
        return None;
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_reason_shows_once_the_weightier_ones_are_gone() {
        let reason =
            |entry| ineligible_reason(entry, Minimums { propriety_verdicts: 800, battles: 5000 });
        let mut entry = Entry {
            developer: TEST_DEVELOPER,
            status: Status::Failed,
            max_output_tokens: 80,
            propriety_verdicts: 799,
            battles: 4999,
        };
        assert_eq!(reason(entry).unwrap(), "model is only for e2e test");
        entry.developer = "ada";
        assert_eq!(reason(entry).unwrap(), "model is not deployable");
        entry.status = Status::TornDown;
        assert_eq!(reason(entry).unwrap(), "max_output_tokens!=64");
        entry.max_output_tokens = 64;
        assert_eq!(reason(entry).unwrap(), "propriety_total_count < 800");
        assert_eq!(reason(Entry { status: Status::Deployed, ..entry }), None);
        entry.propriety_verdicts = 800;
        assert_eq!(reason(entry).unwrap(), "num_battles<5000");
        entry.battles = 5000;
        assert_eq!(reason(entry), None);
    }
}

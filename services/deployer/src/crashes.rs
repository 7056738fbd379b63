//! Tells a crash loop from bad luck.

use std::time::Duration;

use jiff::Timestamp;

/// Losses further apart than this are no crash loop.
const WINDOW: Duration = Duration::from_mins(10);

/// How many of a submission's losses count as being in a row. One that loads slowly and never gets
/// through the stress check is in a loop too.
pub(crate) fn in_a_row(losses: &[Timestamp], since_passing: usize) -> usize {
    let Some(latest) = losses.last() else { return 0 };
    let recent =
        losses.iter().filter(|&&loss| latest.duration_since(loss).unsigned_abs() <= WINDOW);
    recent.count().max(since_passing)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn losses_count_if_they_are_close_together_or_none_was_followed_by_a_passed_check() {
        let losses = [0, 3000, 3500].map(|second| Timestamp::from_second(second).unwrap());
        assert_eq!([in_a_row(&[], 0), in_a_row(&losses, 1), in_a_row(&losses, 3)], [0, 2, 3]);
    }
}

//! Which models may meet in a battle.

use tiltyard_domain::id::{Developer, SubmissionId};

#[derive(Debug, PartialEq)]
pub(super) enum FieldError {
    /// It was named, and is no contender.
    Absent(SubmissionId),
    OnlyOneNamed,
}

/// The `named` contenders, or all if none is named. A developer would know their own model's
/// replies, so the `voter`'s stay out.
pub(super) fn choose<'a>(
    contenders: impl Iterator<Item = (&'a SubmissionId, &'a Developer)>,
    voter: Option<&Developer>,
    named: &[SubmissionId],
) -> Result<Vec<SubmissionId>, FieldError> {
    let of_others = contenders.filter(|&(_, developer)| Some(developer) != voter);
    let mut field = Vec::from_iter(of_others.map(|(id, _)| id.clone()));
    if let Some(absent) = named.iter().find(|id| !field.contains(id)) {
        return Err(FieldError::Absent(absent.clone()));
    }
    if named.len() == 1 {
        return Err(FieldError::OnlyOneNamed);
    }
    field.retain(|id| named.is_empty() || named.contains(id));
    Ok(field)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ids(names: &[&str]) -> Vec<SubmissionId> {
        names.iter().map(|name| name.parse().unwrap()).collect()
    }

    fn field(voter: Option<&str>, named: &[&str]) -> Result<Vec<SubmissionId>, FieldError> {
        let developers = ["ada", "bob", "bob"].map(|name| name.parse().unwrap());
        let voter = voter.map(|name| name.parse().unwrap());
        choose(ids(&["a_v1", "b_v1", "c_v1"]).iter().zip(&developers), voter.as_ref(), &ids(named))
    }

    #[test]
    fn all_contenders_play_unless_some_are_named_or_are_the_voters_own() {
        assert_eq!(field(None, &[]), Ok(ids(&["a_v1", "b_v1", "c_v1"])));
        assert_eq!(field(None, &["c_v1", "a_v1"]), Ok(ids(&["a_v1", "c_v1"])));
        assert_eq!(field(Some("ada"), &[]), Ok(ids(&["b_v1", "c_v1"])));
    }

    #[test]
    fn naming_one_model_or_one_that_cannot_play_is_refused() {
        assert_eq!(field(None, &["a_v1"]), Err(FieldError::OnlyOneNamed));
        let absent = Err(FieldError::Absent("d_v1".parse().unwrap()));
        assert_eq!(field(None, &["a_v1", "d_v1"]), absent);
    }
}

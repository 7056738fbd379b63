//! Whose votes are added together, and which judge's verdicts count.

use std::collections::BTreeMap;

use super::judge::public_name;

/// How the name starts of a judge that took a model's own likelihood for merit. Such a judge
/// prefers its own model, so its stored verdicts can be read, and decide nothing.
const LIKELIHOOD_PREFIX: &str = "likelihood under ";

/// People have one board and each judge has its own. No two are ever added together.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Board {
    Human,
    /// By the judge's name, which is empty where there is no judge to name.
    Judge(String),
}

impl Board {
    /// The word by which settings and facts tell people's board from a judge's.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Human => "human",
            Self::Judge(_) => "judged",
        }
    }

    pub fn judge(&self) -> Option<&str> {
        match self {
            Self::Human => None,
            Self::Judge(name) => Some(name.as_str()).filter(|name| !name.is_empty()),
        }
    }

    /// So many of its votes, in words.
    pub fn describe_votes(&self, count: u64) -> String {
        let by = self.judge().map(|judge| format!(" by {judge}")).unwrap_or_default();
        format!("{count} {} votes{by}", self.kind())
    }
}

/// The number of verdicts of each judge.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Judges(pub BTreeMap<String, u64>);

impl Judges {
    pub fn is_likelihood(name: &str) -> bool {
        name.starts_with(LIKELIHOOD_PREFIX)
    }

    /// The judge of that name or [`public_name`], or else the only one whose name ends so, as "reward model acme/rm"
    /// does with "acme/rm".
    pub fn find(&self, typed: &str) -> Option<&str> {
        if let Some(name) = self.0.keys().find(|&it| it == typed || public_name(it) == typed) {
            return Some(name);
        }
        let ending = format!(" {typed}");
        let mut alike = self.eligible().filter(|(name, _)| name.ends_with(&ending));
        alike.next().filter(|_| alike.next().is_none()).map(|(name, _)| name)
    }

    /// The judge whose verdicts may crown and retire: the operator's choice, even before its first
    /// verdict, or else that with most verdicts. Of equals it is the first by name.
    pub fn counting<'a>(&'a self, chosen: Option<&'a str>) -> Option<&'a str> {
        match chosen {
            Some(chosen) => self.find(chosen).or(Some(chosen)),
            None => self.eligible().rev().max_by_key(|(_, count)| *count).map(|(name, _)| name),
        }
        .filter(|name| !Self::is_likelihood(name))
    }

    fn eligible(&self) -> impl DoubleEndedIterator<Item = (&str, u64)> {
        let all = self.0.iter().map(|(name, &count)| (name.as_str(), count));
        all.filter(|(name, _)| !Self::is_likelihood(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIKELIHOOD: &str = "likelihood under a_v1";

    fn judges(counts: &[(&str, u64)]) -> Judges {
        Judges(counts.iter().map(|&(name, count)| (name.to_owned(), count)).collect())
    }

    #[test]
    fn the_judge_with_most_verdicts_counts_unless_the_operator_names_another() {
        let judges = judges(&[("critic", 5), ("persona", 9), ("reward model acme/rm", 9)]);
        assert_eq!(judges.counting(None), Some("persona"));
        assert_eq!(judges.counting(Some("critic")), Some("critic"));
        assert_eq!(judges.counting(Some("acme/rm")), Some("reward model acme/rm"));
        assert_eq!(judges.counting(Some("untried")), Some("untried"));
    }

    #[test]
    fn likelihood_can_be_found_and_never_counts() {
        let both = judges(&[(LIKELIHOOD, 500), ("persona", 1)]);
        assert_eq!(both.find(LIKELIHOOD), Some(LIKELIHOOD));
        assert_eq!(both.counting(None), Some("persona"));
        assert_eq!(both.counting(Some(LIKELIHOOD)), None);
        assert_eq!(judges(&[(LIKELIHOOD, 500)]).counting(None), None);
    }

    #[test]
    fn an_ending_that_two_judges_share_names_neither() {
        let judges = judges(&[("endpoint acme/rm", 1), ("reward model acme/rm", 1)]);
        assert_eq!([judges.find("acme/rm"), judges.find("rm")], [None, None]);
    }
}

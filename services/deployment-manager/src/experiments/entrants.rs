//! From the contenders that were named, and the settings to vary, to all that enter.

use std::collections::BTreeMap;

use tiltyard_domain::{
    id::SubmissionId,
    spec::{Problems, Spec},
    submission::Submission,
    text::excerpt,
};
use tiltyard_formats::spec::Written;
use tiltyard_wire::{
    admin::Change,
    experiments::{Contender, Variation},
};

const ENTRANTS_MAX: usize = 64;
const LABEL_MAX_CHARS: usize = 100;
/// It is no setting of a spec, and so contenders that differ only in it are one submission.
const SEED: &str = "seed";

#[derive(Clone)]
pub(super) struct Named {
    /// When empty, it goes by its model.
    pub(super) label: String,
    pub(super) written: Written,
    /// If it was named by an id.
    pub(super) submission: Option<Box<Submission>>,
}

pub(super) struct Entrant {
    /// Without its submission's id.
    pub(super) contender: Contender,
    pub(super) written: Written,
    pub(super) spec: Spec,
    /// The submission that it is, or whose settings it changes.
    pub(super) origin: Option<Box<Submission>>,
}

impl Entrant {
    /// Its id, if it was named by that and nothing changes.
    pub(super) fn as_submitted(&self) -> Option<&SubmissionId> {
        let origin = self.origin.as_ref().filter(|origin| origin.accepted.spec == self.spec);
        origin.map(|origin| &origin.accepted.id)
    }

    pub(super) fn origin_id(&self) -> Option<&SubmissionId> {
        self.origin.as_ref().map(|origin| &origin.accepted.id)
    }

    /// Whether one submission can answer for both.
    pub(super) fn is_same_model(&self, other: &Self) -> bool {
        (self.origin_id(), &self.spec) == (other.origin_id(), &other.spec)
    }
}

/// The baseline comes first. Also returns warnings.
pub(super) fn expand(
    baseline: Option<Named>,
    named: Vec<Named>,
    set: &[Change],
    vary: &[Variation],
) -> Result<(Vec<Entrant>, Vec<String>), Problems> {
    let count = vary.iter().fold(named.len(), |count, it| count.saturating_mul(it.values.len()));
    if count > ENTRANTS_MAX {
        let remedy =
            format!("that makes {count} of them; name or vary fewer, for at most {ENTRANTS_MAX}");
        return Err(Problems::one("contenders", remedy));
    }
    let (combinations, mut warnings) = (combinations(set, vary)?, Vec::new());
    let mut entrants = Vec::from_iter(baseline.map(|one| enter(one, &[], &[])).transpose()?);
    entrants.iter_mut().for_each(|baseline| baseline.contender.baseline = true);
    for (one, varied) in named.iter().flat_map(|one| combinations.iter().map(move |it| (one, it))) {
        let mut new = enter(one.clone(), set, varied)?;
        warnings.append(&mut new.written.warnings);
        let is_twin =
            |it: &&mut Entrant| it.is_same_model(&new) && it.contender.seed == new.contender.seed;
        if let Some(Entrant { contender: twin, .. }) = entrants.iter_mut().find(is_twin) {
            warnings.push(format!(
                "{} is the same as {}, and enters once",
                new.contender.label, twin.label
            ));
            twin.varied.append(&mut new.contender.varied);
            continue;
        }
        if entrants.iter().any(|other| other.contender.label == new.contender.label) {
            new.contender.label += &format!(" #{}", entrants.len() + 1);
        }
        entrants.push(new);
    }
    if entrants.len() < 2 {
        let remedy =
            "there is nothing to compare; name two that differ, add a baseline, or vary a setting";
        return Err(Problems::one("contenders", remedy));
    }
    warnings.sort();
    warnings.dedup();
    Ok((entrants, warnings))
}

fn combinations(set: &[Change], vary: &[Variation]) -> Result<Vec<Vec<Change>>, Problems> {
    let mut combinations = vec![Vec::new()];
    for (at, Variation { key, values }) in vary.iter().enumerate() {
        let mut earlier = set.iter().map(|it| &it.key).chain(vary[..at].iter().map(|it| &it.key));
        let bare = |key: &str| key.trim_start_matches("generation_params.").to_owned();
        if earlier.any(|other| bare(other) == bare(key)) {
            return Err(Problems::one(&excerpt(key), "is given twice; list all its values once"));
        }
        if values.is_empty() {
            return Err(Problems::one(&excerpt(key), "has no values; list some"));
        }
        let with_each = |so_far: &Vec<Change>| {
            let change = |value: &String| Change { key: key.clone(), value: value.clone() };
            Vec::from_iter(
                values.iter().map(|value| [so_far.clone(), vec![change(value)]].concat()),
            )
        };
        combinations = combinations.iter().flat_map(with_each).collect();
    }
    Ok(combinations)
}

fn enter(named: Named, set: &[Change], varied: &[Change]) -> Result<Entrant, Problems> {
    let (Named { label, mut written, submission }, mut seed) = (named, 0);
    for Change { key, value } in set.iter().chain(varied) {
        if key == SEED {
            let whole = value.trim().parse();
            seed = whole.map_err(|_| Problems::one(SEED, "is no count; write one such as 1"))?;
        } else {
            written.set(key, value);
        }
    }
    if varied.iter().any(holds_a_secret) {
        return Err(Problems::one(
            "vary",
            "would put a key into the report; give each its own spec",
        ));
    }
    let spec = written.resolve().map_err(|problems| about(&label, problems))?;
    let id = submission.as_ref().map(|it| it.accepted.id.to_string());
    let name = Some(label).filter(|label| !label.trim().is_empty()).or(id);
    let name =
        name.or(spec.model_name.clone()).unwrap_or_else(|| spec.kind.short_name().to_owned());
    let settings =
        varied.iter().map(|Change { key, value }| format!(" {key}={}", shortened(value)));
    let contender = Contender {
        label: shortened(&name) + &String::from_iter(settings),
        varied: BTreeMap::from_iter(varied.iter().map(|it| (it.key.clone(), shortened(&it.value)))),
        seed,
        ..Contender::default()
    };
    Ok(Entrant { contender, written, spec, origin: submission })
}

fn holds_a_secret(Change { key, value }: &Change) -> bool {
    let mut alone = Written::default();
    alone.set(key, value);
    alone.token.or(alone.api_key).is_some()
}

/// Says which contender has the problems.
pub(super) fn about(label: &str, mut problems: Problems) -> Problems {
    for problem in problems.0.iter_mut().filter(|_| !label.is_empty()) {
        problem.field = format!("{}: {}", shortened(label), problem.field);
    }
    problems
}

/// One line, of which the end is kept, since that is where checkpoints differ.
fn shortened(text: &str) -> String {
    let line = text.trim().replace(char::is_control, " ");
    match line.char_indices().rev().nth(LABEL_MAX_CHARS) {
        Some((start, _)) => format!("…{}", &line[start..]),
        None => line,
    }
}

#[cfg(test)]
mod tests {
    use tiltyard_domain::spec::Draft;

    use super::*;

    fn labels(
        baseline: Option<&str>,
        models: &[&str],
        vary: &[&str],
    ) -> Result<Vec<String>, String> {
        let named = |model: &str| {
            let written = Draft { model_repo: model.to_owned(), ..Draft::default() }.into();
            Named { label: String::new(), written, submission: None }
        };
        let vary = Vec::from_iter(vary.iter().map(|text| {
            let (key, values) = text.split_once('=').unwrap();
            Variation { key: key.to_owned(), values: values.split(',').map(Into::into).collect() }
        }));
        let models = models.iter().copied().map(named).collect();
        let (entrants, _) =
            expand(baseline.map(named), models, &[], &vary).map_err(|it| it.to_string())?;
        Ok(entrants.into_iter().map(|entrant| entrant.contender.label).collect())
    }

    #[test]
    fn each_model_enters_with_each_combination_and_the_baseline_as_it_is() {
        let expected =
            ["p", "a top_k=1 seed=1", "a top_k=1 seed=2", "a top_k=2 seed=1", "a top_k=2 seed=2"];
        assert_eq!(labels(Some("p"), &["a"], &["top_k=1,2", "seed=1,2"]).unwrap(), expected);
    }

    #[test]
    fn the_same_model_enters_once_and_two_of_one_name_are_told_apart() {
        assert_eq!(
            labels(Some("a"), &["a"], &["temperature=1.0,1,2"]).unwrap(),
            ["a", "a temperature=2"]
        );
        assert_eq!(labels(None, &["/x/final", "/y/final"], &[]).unwrap(), ["final", "final #2"]);
    }

    #[test]
    fn a_slip_is_refused_with_its_remedy_and_no_key_is_repeated() {
        let many = format!("top_k={}", ["1"; 65].join(","));
        for (vary, expected) in [
            (&[][..], "nothing to compare"),
            (&["temprature=1,2"], "did you mean temperature?"),
            (&["top_k=1,2", "generation_params.top_k=3,4"], "is given twice"),
            (&["seed=1,x"], "is no count"),
            (&["hf_auth_token=sk-ZZZ,sk-ZZZZ"], "would put a key into the report"),
            (&[&many], "that makes 65"),
        ] {
            let error = labels(None, &["a"], vary).unwrap_err();
            assert!(error.contains(expected) && !error.contains("ZZZ"), "{error}");
        }
    }
}

//! A resubmission is compared with its forerunner, so it must not get other weights in silence.

use tiltyard_domain::{
    event::{Artifacts, Commits},
    spec::Spec,
    submission::Submission,
};

/// A line for each model that has the name which it had in `earlier`, and other contents.
pub(crate) fn changed_weights<'a>(
    earlier: &'a Submission,
    spec: &'a Spec,
    commits: &Commits,
    artifacts: &'a Artifacts,
) -> impl Iterator<Item = String> + use<'a> {
    let (id, then, old, new) =
        (&earlier.accepted.id, &earlier.accepted.spec, earlier.wanted_commits(), commits.clone());
    let mut stored = earlier.models();
    let models = [
        (Some(&then.model), Some(&spec.model), old.model.zip(new.model), stored.next()),
        (then.reward.as_ref(), spec.reward.as_ref(), old.reward.zip(new.reward), stored.next()),
    ];
    models.into_iter().zip(artifacts.models()).filter_map(
        move |((was, is, commits, stored), model)| {
            let source = is.filter(|_| is == was)?;
            match commits {
                Some((old, new)) => (old != new)
                    .then(|| format!("{source} is read at commit {new}, where {id} has {old}")),
                None => (then.scheme == spec.scheme
                    && !model.has_fingerprint(&stored?.fingerprint()))
                .then(|| {
                    format!("{source} does not give the files that {id} has; it may have changed")
                }),
            }
        },
    )
}

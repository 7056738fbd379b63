//! A resubmission is compared with its forerunner, so it must not get other weights in silence.

use tiltyard_domain::{spec::Spec, submission::Submission};

use crate::workshop::Built;

/// A line for each model that has the name which it had in `earlier`, and other contents.
pub(crate) fn changed_weights<'a>(
    earlier: &'a Submission,
    spec: &'a Spec,
    built: &'a [Built],
) -> impl Iterator<Item = String> {
    let (id, then) = (&earlier.accepted.id, &earlier.accepted.spec);
    let (commits, stored) = (earlier.wanted_commits(), earlier.artifacts.as_ref());
    let models = [
        (Some(&then.model), Some(&spec.model), commits.model, stored.map(|it| &it.model)),
        (
            then.reward.as_ref(),
            spec.reward.as_ref(),
            commits.reward,
            stored.and_then(|it| it.reward.as_ref()),
        ),
    ];
    models.into_iter().zip(built).filter_map(
        move |((was, is, commit, stored), Built { manifest, .. })| {
            let source = is.filter(|_| is == was)?;
            match commit.zip(manifest.commit.as_ref()) {
                Some((old, new)) => (old != *new)
                    .then(|| format!("{source} is read at commit {new}, where {id} has {old}")),
                None => (then.scheme == spec.scheme
                    && !manifest.has_fingerprint(&stored?.fingerprint()))
                .then(|| {
                    format!("{source} does not give the files that {id} has; it may have changed")
                }),
            }
        },
    )
}

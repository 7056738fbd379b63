//! A resubmission is compared with its forerunner, so it must not get other weights in silence.

use tiltyard_domain::{
    artifact::Role,
    event::{Artifacts, Commits},
    spec::{Checkpoint, Spec},
    submission::Submission,
};

/// A line for each model that has the name which it had in `earlier`, and other contents.
pub(crate) fn changed_weights(
    earlier: &Submission,
    spec: &Spec,
    commits: &Commits,
    artifacts: &Artifacts,
) -> Vec<String> {
    let (id, then, fixed) =
        (&earlier.accepted.id, &earlier.accepted.spec, earlier.wanted_commits());
    let change = |(role, Checkpoint { source, base, .. }): (Role, &Checkpoint)| {
        then.checkpoints()
            .find(|&(its_role, it)| (its_role, &it.source, &it.base) == (role, source, base))?;
        let (old, new) = (fixed.of(role), commits.of(role));
        match (&old.commit, &new.commit) {
            (Some(old), Some(new)) if old != new => {
                Some(format!("{source} is read at commit {new}, where {id} has {old}"))
            }
            (Some(_), Some(_)) if new.base.is_none() => None,
            _ => {
                let stored = earlier.artifacts.as_ref()?.of(role)?.fingerprint();
                (then.scheme == spec.scheme && !artifacts.of(role)?.has_fingerprint(&stored)).then(
                    || {
                        format!(
                            "{source} does not give the files that {id} has; it may have changed"
                        )
                    },
                )
            }
        }
    };
    spec.checkpoints().filter_map(change).collect()
}

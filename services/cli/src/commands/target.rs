//! What the argument of `submit` names: a spec file, standard input, or a model.

use std::{fs::File, io::Read, path::Path};

use anyhow::Context;
use tiltyard_domain::spec::Draft;
use tiltyard_formats::spec::{Format, SPEC_MAX_BYTES, Written};
use tiltyard_wire::admin::Change;

use crate::output::{standard_input, warn};

const STANDARD_INPUT: &str = "-";

/// Reads the target, applies `changes`, and prints the warnings. The draft is left for the platform
/// to check, unless something is wrong with it already: then all its problems are reported here.
pub(super) fn read(target: &str, changes: &[Change]) -> anyhow::Result<Written> {
    let name = if target == STANDARD_INPUT { "standard input" } else { target };
    let mut written = read_as_written(target).with_context(|| format!("cannot use {name}"))?;
    changes.iter().for_each(|change| written.set(&change.key, &change.value));
    warn(&written.warnings);
    if !written.problems.is_empty() {
        written
            .resolve()
            .map_err(|problems| anyhow::anyhow!("the spec was rejected:\n{problems}"))?;
    }
    Ok(written)
}

/// A file is a spec; anything else names a model.
fn read_as_written(target: &str) -> anyhow::Result<Written> {
    let (path, here) = (Path::new(target), Path::new(""));
    let format = Format::of(path).filter(|_| !target.contains("://"));
    let source: Box<dyn Read> = if target == STANDARD_INPUT {
        Box::new(standard_input())
    } else if path.is_dir() || (!path.exists() && format.is_none()) {
        return Ok(Draft { model_repo: locate(target, &[here]), ..Draft::default() }.into());
    } else {
        Box::new(File::open(path)?)
    };
    let mut bytes = Vec::new();
    source.take(SPEC_MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    let mut written = Written::read(&bytes, format)?;
    let places = [path.parent().unwrap_or(here), here];
    let Draft { model_repo, base_repo, reward_repo, reward_base_repo, .. } = &mut written.draft;
    for model in [model_repo]
        .into_iter()
        .chain([base_repo, reward_repo, reward_base_repo].into_iter().flatten())
    {
        *model = locate(model, &places);
    }
    Ok(written)
}

/// The absolute path of a folder in one of `places`, since the platform runs somewhere else. As in
/// transformers, a folder wins over a Hub repository of the same name, which is left as it is.
pub(super) fn locate(model: &str, places: &[&Path]) -> String {
    let paths =
        || places.iter().map(|place| place.join(model)).filter(|_| !model.trim().is_empty());
    let found = paths().find(|path| path.is_dir()).and_then(|path| {
        // Links are kept, because the last part of the path names the submission.
        let ends_in_a_name = !model.trim_end_matches('/').ends_with('.');
        if ends_in_a_name && !model.contains("..") {
            std::path::absolute(path)
        } else {
            path.canonicalize()
        }
        .ok()
    });
    let missing = || {
        paths()
            .next()
            .filter(|_| model.starts_with('.'))
            .and_then(|path| std::path::absolute(path).ok())
    };
    found
        .or_else(missing)
        .map_or_else(|| model.to_owned(), |path| path.to_string_lossy().into_owned())
}

//! Chooses which of a repository's files hold the weights.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use tiltyard_domain::{
    artifact::{INDEX_FILE, is_plain_name},
    text::excerpt,
};

use super::{Json, read_json};
use crate::ModelError;

const FILES_MAX: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Safetensors,
    /// What `torch.save` writes.
    Pickle,
}

impl Format {
    /// The preferred one first.
    pub const ALL: [Self; 2] = [Self::Safetensors, Self::Pickle];

    pub fn index_file(self) -> &'static str {
        match self {
            Self::Safetensors => INDEX_FILE,
            Self::Pickle => "pytorch_model.bin.index.json",
        }
    }

    fn stem_and_extension(self) -> (&'static str, &'static str) {
        match self {
            Self::Safetensors => ("model", ".safetensors"),
            Self::Pickle => ("pytorch_model", ".bin"),
        }
    }

    /// Whether a file is all or part of a whole model's weights, by its name.
    pub fn names_weights(name: &str) -> bool {
        let mut usual = Self::ALL.into_iter().map(Self::stem_and_extension);
        usual.any(|(stem, extension)| name.starts_with(stem) && name.ends_with(extension))
    }

    /// The two numbers of a name such as `model-00002-of-00005.safetensors`.
    fn shard_number(self, name: &str) -> Option<(usize, usize)> {
        let (stem, extension) = self.stem_and_extension();
        let numbers = name.strip_prefix(stem)?.strip_prefix('-')?.strip_suffix(extension)?;
        let (number, count) = numbers.split_once("-of-")?;
        Some((number.parse().ok()?, count.parse().ok()?))
    }

    /// The shards from first to last, if there is one such set and no other.
    pub(super) fn whole_set(self, present: &BTreeSet<String>) -> Option<Vec<String>> {
        let mut sets = BTreeMap::<_, BTreeMap<_, _>>::new();
        for name in present {
            if let Some((number, count)) = self.shard_number(name) {
                sets.entry(count).or_default().insert(number, name.clone());
            }
        }
        sets.retain(|&count, set| set.keys().copied().eq(1..=count));
        let (_, set) = sets.pop_first()?;
        sets.is_empty().then(|| set.into_values().collect())
    }

    /// The files that an index names. Each is a plain name, so none is outside the repository.
    pub(super) fn indexed(self, index: &Json) -> Result<Vec<String>, ModelError> {
        let map = index.get("weight_map").and_then(|map| map.as_object());
        let names = map.into_iter().flat_map(|map| map.values());
        let files: Option<BTreeSet<_>> =
            names.map(|name| name.as_str().filter(|name| is_plain_name(name))).collect();
        let files = files.filter(|files| !files.is_empty()).ok_or_else(|| {
            ModelError::malformed(self.index_file(), "its weight_map does not name files beside it")
        })?;
        Ok(files.into_iter().map(str::to_owned).collect())
    }
}

#[derive(Debug, Clone)]
pub struct WeightFiles {
    pub format: Format,
    pub names: Vec<String>,
    /// An index that was passed over, because it names files that are not there.
    pub stale_index: Option<&'static str>,
    /// Whether an index names them.
    pub(super) is_indexed: bool,
}

impl WeightFiles {
    /// Where a config may name its weights.
    pub(crate) const CONFIG_KEY: &str = "transformers_weights";

    /// Those that `config` names, or else as [`Self::choose`] does.
    pub fn of_checkpoint(
        config: &Json,
        folder: &Path,
        present: &BTreeSet<String>,
    ) -> Result<Option<Self>, ModelError> {
        let Some(stated) = config.get(Self::CONFIG_KEY).filter(|stated| !stated.is_null()) else {
            return Self::choose(folder, present);
        };
        let format = Format::Safetensors;
        let names = match stated.as_str() {
            Some(INDEX_FILE) => format.indexed(&read_json(folder, INDEX_FILE)?)?,
            Some(name) if is_plain_name(name) && name.ends_with(".safetensors") => {
                vec![name.to_owned()]
            }
            _ => return Err(ModelError::setting(Self::CONFIG_KEY, stated)),
        };
        if let Some(absent) = names.iter().find(|name| !present.contains(*name)) {
            let (absent, key) = (excerpt(absent), Self::CONFIG_KEY);
            return Err(ModelError::MissingFile(format!("{absent}, which {key} leads to")));
        }
        Self { format, names, stale_index: None, is_indexed: true }.within_limit().map(Some)
    }

    /// As transformers chooses them, and failing that by the shards' own numbers. `present` is what
    /// the repository has; only the indexes need be in `folder` yet. `None` if it has no weights.
    pub fn choose(folder: &Path, present: &BTreeSet<String>) -> Result<Option<Self>, ModelError> {
        let mut stale = None;
        for format in Format::ALL {
            let ((stem, extension), index) = (format.stem_and_extension(), format.index_file());
            let single = format!("{stem}{extension}");
            let mut names = present.contains(&single).then(|| vec![single]);
            if names.is_none() && present.contains(index) {
                let indexed = format.indexed(&read_json(folder, index)?)?;
                match indexed.iter().find(|name| !present.contains(*name)) {
                    Some(absent) => stale = stale.or(Some((index, excerpt(absent)))),
                    None => names = Some(indexed),
                }
            }
            let is_indexed = names.is_some() && present.contains(index);
            let Some(names) = names.or_else(|| format.whole_set(present)) else { continue };
            let stale_index = stale.map(|(index, _)| index);
            return Self { format, names, stale_index, is_indexed }.within_limit().map(Some);
        }
        stale.map_or(Ok(None), |(index, absent)| {
            Err(ModelError::MissingFile(format!("{absent}, which {index} names")))
        })
    }

    fn within_limit(self) -> Result<Self, ModelError> {
        if self.names.len() <= FILES_MAX {
            return Ok(self);
        }
        let what = format!("the weights are in {} files", self.names.len());
        Err(ModelError::PastLimit { what, limit: FILES_MAX as u64 })
    }
}

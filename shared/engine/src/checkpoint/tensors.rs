//! A checkpoint's tensors by name, to be read a piece at a time.
//!
//! Files are read rather than mapped: a submitter's folder can change under us, and that must give
//! an error, not a bus error.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use tiltyard_domain::artifact::INDEX_FILE;

use super::{
    Format, Header, Source, WeightFiles, file_names, header, open_file, pickle,
    tensor::{Place, TENSORS_MAX, Tensor},
};
use crate::{
    ModelError,
    architecture::{TensorSpec, spellings},
};

const NAME_MAX_BYTES: usize = 512;
const DIMENSIONS_MAX: usize = 8;

/// `P` is where a tensor's numbers are.
pub struct Tensors<P = Place> {
    by_name: BTreeMap<String, Tensor<P>>,
    /// Whether a tensor may be in several files, of which the last counts.
    allows_repeats: bool,
}

/// Tensors that are known by their files' headers alone.
pub type Headers = Tensors<()>;

impl<P> Default for Tensors<P> {
    fn default() -> Self {
        Self { by_name: BTreeMap::new(), allows_repeats: false }
    }
}

impl Headers {
    pub fn add(&mut self, header: Header) -> Result<(), ModelError> {
        self.extend(header.0)
    }
}

impl Tensors {
    /// Those of an artifact.
    pub(crate) fn open(folder: &Path) -> Result<Self, ModelError> {
        let files = WeightFiles::choose(folder, &file_names(folder)?)?
            .filter(|files| files.format == Format::Safetensors)
            .ok_or_else(|| ModelError::MissingFile(INDEX_FILE.to_owned()))?;
        let mut tensors = Self::default();
        files.names.iter().try_for_each(|name| tensors.add_safetensors(folder, name))?;
        Ok(tensors)
    }

    /// Reads only the header.
    pub fn add_safetensors(&mut self, folder: &Path, name: &str) -> Result<(), ModelError> {
        let (file, size) = open_file(folder, name)?;
        let tensors = header::safetensors(name, size, &file)?.into_iter();
        let file = Arc::new((file, folder.join(name)));
        self.extend(
            tensors.map(|tensor| {
                tensor.placed(|offset| Place::File { file: Arc::clone(&file), offset })
            }),
        )
    }

    /// The wanted tensors take up room in the folder `scratch` until this is dropped.
    pub fn add_pickle(
        &mut self,
        folder: &Path,
        name: &str,
        scratch: &Path,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<(), ModelError> {
        self.extend(pickle::unpack(folder, name, scratch, is_wanted)?)
    }
}

impl<P> Tensors<P> {
    /// Empty, for the files to be added in their order. Files that only their numbers chose may be
    /// left over from different saves, so those may not repeat a tensor.
    pub fn of(files: &WeightFiles) -> Self {
        Self { allows_repeats: files.is_indexed, ..Self::default() }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.by_name.keys().map(String::as_str)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Tensor<P>> {
        self.by_name.values()
    }

    pub(super) fn replace(&mut self, tensor: Tensor<P>) {
        self.by_name.insert(tensor.name.clone(), tensor);
    }

    /// Under whichever of its names the checkpoint has it.
    pub fn find(&self, name: &str) -> Option<&Tensor<P>> {
        let respelt = || spellings(name).iter().find_map(|name| self.by_name.get(name));
        self.by_name.get(name).or_else(respelt)
    }

    pub(crate) fn get(&self, name: &str, shape: &[usize]) -> Result<&Tensor<P>, ModelError> {
        let tensor =
            self.by_name.get(name).ok_or_else(|| ModelError::tensor(name, "is missing"))?;
        if tensor.shape != shape {
            let problem =
                format!("has the shape {:?}, but config.json implies {shape:?}", tensor.shape);
            return Err(ModelError::tensor(name, problem));
        }
        Ok(tensor)
    }

    /// The floats that `spec` asks for, wherever the checkpoint has them.
    pub(crate) fn source_of(&self, spec: &TensorSpec) -> Result<Source<'_, P>, ModelError> {
        let own = self.find(&spec.name).map(|tensor| (tensor, &spec.shape, 0));
        let found = own.or_else(|| {
            let other = spec.fallback.as_ref()?;
            Some((self.find(&other.name)?, &other.shape, other.place))
        });
        let (tensor, shape, place) =
            found.ok_or_else(|| ModelError::tensor(&spec.name, "is missing"))?;
        Source::new(self.get(&tensor.name, shape)?, &spec.shape, place)
    }

    fn extend(&mut self, tensors: impl IntoIterator<Item = Tensor<P>>) -> Result<(), ModelError> {
        for tensor in tensors {
            if self.by_name.len() == TENSORS_MAX {
                let what = "the checkpoint has too many tensors".to_owned();
                return Err(ModelError::PastLimit { what, limit: TENSORS_MAX as u64 });
            }
            if tensor.name.len() > NAME_MAX_BYTES || tensor.shape.len() > DIMENSIONS_MAX {
                let problem = format!(
                    "has a name of more than {NAME_MAX_BYTES} bytes, or more than {DIMENSIONS_MAX} dimensions"
                );
                return Err(ModelError::tensor(&tensor.name, problem));
            }
            if let Some(twin) = self.by_name.insert(tensor.name.clone(), tensor)
                && !self.allows_repeats
            {
                return Err(ModelError::tensor(&twin.name, "is in more than one file"));
            }
        }
        Ok(())
    }
}

//! Decides every tensor's place in the artifact, before any of it is written.

use tiltyard_domain::artifact::Role;
use tiltyard_engine::{
    ModelError,
    architecture::{Architecture, EMBEDDING, LM_HEAD, TensorSpec},
    checkpoint::{Dtype, Json, Packing, Source, Tensors},
};
use tiltyard_kernels::quantize::Layout;

const COMPARED_BYTES: usize = 1 << 20;

pub(super) struct Plan<'a> {
    pub(super) shards: Vec<Shard<'a>>,
    pub(super) source_bytes: u64,
}

pub(super) struct Shard<'a> {
    pub(super) name: String,
    /// In the order of the file.
    pub(super) entries: Vec<Entry<'a>>,
}

/// A tensor of the artifact.
pub(super) struct Entry<'a> {
    pub(super) name: String,
    pub(super) dtype: Dtype,
    pub(super) shape: Vec<usize>,
    pub(super) source: Source<'a>,
    pub(super) content: Content,
}

#[derive(Clone, Copy)]
pub(super) enum Content {
    Copy,
    Packed(Layout),
    /// Always later in the file than the weights that it belongs to.
    Scales,
    Shape,
}

impl Entry<'_> {
    pub(super) fn bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.bitsize() / 8
    }
}

impl<'a> Plan<'a> {
    pub(super) fn new(
        architecture: &Architecture,
        tensors: &'a Tensors,
        packing: Option<Packing>,
        role: Role,
        shard_bytes: usize,
    ) -> Result<Self, ModelError> {
        let (mut files, mut filled) = (vec![Vec::new()], 0);
        let mut source_bytes = 0;
        for (spec, source) in architecture.sources(tensors)? {
            source_bytes += source.bytes as u64;
            let entries = entries(&spec, &source, packing);
            let bytes: usize = entries.iter().map(Entry::bytes).sum();
            if role == Role::Generator && filled > 0 && filled + bytes > shard_bytes {
                files.push(Vec::new());
                filled = 0;
            }
            filled += bytes;
            files.last_mut().expect("there is a file from the start").extend(entries);
        }

        let shards = files.into_iter().enumerate().map(|(number, mut entries)| {
            // The format allows no padding, so only the order can keep every tensor aligned.
            entries.sort_by_key(|entry| (entry.dtype != Dtype::I64, entry.bytes() % 4 != 0));
            let name = match role {
                Role::Generator => generator_shard(number),
                Role::Reward => "reward.safetensors".to_owned(),
            };
            Shard { name, entries }
        });
        Ok(Self { shards: shards.collect(), source_bytes })
    }
}

pub(super) fn generator_shard(number: usize) -> String {
    format!("flywheel_model.{number}.safetensors")
}

/// The weight files and their index, for a checkpoint whose numbers have `float_bytes`.
pub(crate) fn estimate_bytes(
    architecture: &Architecture,
    packing: Option<Packing>,
    float_bytes: usize,
) -> u64 {
    /// What a header and the index spend on a tensor, besides its name.
    const LISTING_BYTES: usize = 110;
    let specs = architecture.tensors();

    let bytes = |spec: &TensorSpec| {
        let listing = 2 * spec.name.len() + LISTING_BYTES;
        match (packing, &spec.shape[..]) {
            (Some(packing), &[outputs, inputs]) if spec.is_packed => {
                let [(_, [_, words]), (_, [_, scales])] =
                    packing.stored(&spec.name, [outputs, inputs]);
                (outputs * (4 * words + float_bytes * scales) + 3 * listing) as u64
            }
            _ => spec.numbers() * float_bytes as u64 + listing as u64,
        }
    };
    specs.iter().map(bytes).sum()
}

fn entries<'a>(spec: &TensorSpec, source: &Source<'a>, packing: Option<Packing>) -> Vec<Entry<'a>> {
    let entry = |name, dtype, shape: &[usize], content| Entry {
        name,
        dtype,
        shape: shape.to_vec(),
        source: source.clone(),
        content,
    };
    match (packing, &spec.shape[..]) {
        (Some(packing), &[outputs, inputs]) if spec.is_packed => {
            let [(words, words_shape), (scales, scales_shape)] =
                packing.stored(&spec.name, [outputs, inputs]);
            vec![
                entry(words, Dtype::I32, &words_shape, Content::Packed(packing.layout(inputs))),
                entry(scales, source.dtype, &scales_shape, Content::Scales),
                entry(format!("{}_shape", spec.name), Dtype::I64, &[2], Content::Shape),
            ]
        }
        _ => vec![entry(spec.name.clone(), source.dtype, &spec.shape, Content::Copy)],
    }
}

/// Whether the config says that the head is the embedding table, while the checkpoint has a head
/// that is not. Fine-tuning leaves that behind, and transformers then uses the head.
pub(super) fn has_own_head(config: &Json, tensors: &Tensors) -> Result<bool, ModelError> {
    let is_tied = config.get("tie_word_embeddings").is_some_and(|tied| tied == true);
    let (true, Some(head), Some(table)) = (is_tied, tensors.find(LM_HEAD), tensors.find(EMBEDDING))
    else {
        return Ok(false);
    };
    if (head.dtype, &head.shape) != (table.dtype, &table.shape) {
        return Ok(true);
    }
    for start in (0..head.bytes).step_by(COMPARED_BYTES) {
        let [head, table] = [head, table].map(|tensor| {
            let mut piece = vec![0; COMPARED_BYTES.min(tensor.bytes - start)];
            tensor.read_at(start, &mut piece).map(|()| piece)
        });
        if head? != table? {
            return Ok(true);
        }
    }
    Ok(false)
}

//! LoRA adapters, as peft saves them.
//!
//! Merging gives a base's tensors new contents, which are worked out as they are read. The result
//! computes what peft's model does with the adapter active. For tied embeddings that is not what
//! `merge_and_unload` gives, which lets a change of either table reach the other.

mod changes;
mod config;
mod merged;

use std::sync::{Arc, OnceLock};

use serde_json::Value;
use tiltyard_domain::{artifact::Role, text::excerpt};

use self::changes::{Change, Changes, Part};
pub use self::config::AdapterConfig;
use self::merged::{Merged, Stacked, Update};
use super::{Headers, Json, Source, Tensor, Tensors, tensor::Place};
use crate::{
    ModelError,
    architecture::{Architecture, EMBEDDING, LM_HEAD, TensorSpec},
};

pub const ADAPTER_CONFIG_FILE: &str = "adapter_config.json";
/// One factor of a layer's update is held whole, and this keeps it within the quantizer's memory.
const RANK_MAX: usize = 1024;
/// The last layer of each kind of classifier.
const HEADS: [&str; 3] = ["score.weight", "classifier.weight", "classifier.out_proj.weight"];
const EMBEDDINGS: [&str; 4] = [
    EMBEDDING,
    "transformer.wte.weight",
    "embeddings.word_embeddings.weight",
    "embeddings.tok_embeddings.weight",
];

impl AdapterConfig {
    /// What the adapter was trained as. Some trainers leave `task_type` out.
    pub fn role(&self, adapter: &Headers) -> Role {
        let has_head = rows_of(&Changes::of(adapter.iter(), self), &HEADS).is_some();
        self.role.unwrap_or(if has_head { Role::Reward } else { Role::Generator })
    }

    /// Gives the base's config the sizes and the class that the trainer's model had.
    pub fn adapt(&self, config: &mut Json, adapter: &Headers) {
        let changes = Changes::of(adapter.iter(), self);
        if let Some(tokens) = rows_of(&changes, &EMBEDDINGS) {
            match config.get_mut("text_config").and_then(Value::as_object_mut) {
                Some(text) => text.insert("vocab_size".to_owned(), tokens.into()),
                None => config.insert("vocab_size".to_owned(), tokens.into()),
            };
        }
        if let Some(labels) = rows_of(&changes, &HEADS) {
            config.insert("num_labels".to_owned(), labels.into());
            let names = config.get("id2label").and_then(|names| names.as_object());
            if names.is_none_or(|names| names.len() != labels) {
                config.retain(|key, _| !["id2label", "label2id"].contains(&key.as_str()));
            }
        }
    }
}

fn rows_of(changes: &Changes<()>, names: &[&str]) -> Option<usize> {
    names.iter().find_map(|name| changes.get(name)?.replacement()?.shape.first().copied())
}

impl Headers {
    /// Fails where [`Tensors::merge`] would.
    pub fn merge(
        &mut self,
        adapter: &Self,
        config: &AdapterConfig,
        architecture: &Architecture,
    ) -> Result<(), ModelError> {
        merge(self, adapter, config, architecture, drop)
    }
}

impl Tensors {
    /// Reads no weights.
    pub fn merge(
        &mut self,
        adapter: &Self,
        config: &AdapterConfig,
        architecture: &Architecture,
    ) -> Result<(), ModelError> {
        merge(self, adapter, config, architecture, |it| Place::Computed(Arc::new(it)))
    }
}

fn merge<P: Clone>(
    base: &mut Tensors<P>,
    adapter: &Tensors<P>,
    config: &AdapterConfig,
    architecture: &Architecture,
    place: fn(Merged<P>) -> P,
) -> Result<(), ModelError> {
    let (mut changes, mut specs) = (Changes::of(adapter.iter(), config), architecture.tensors());
    if changes.iter().next().is_none() {
        return Err(mismatch("it has no tensors"));
    }
    let mut merges = Vec::new();
    if let Some(head) = architecture.tied_head() {
        merges.extend(untie(base, &changes, &head));
        specs.push(head);
    }
    // One change of a stack is for each of its experts.
    let of_stack = |spec: &TensorSpec| changes.get(spec.stack_name()?).cloned();
    merges.extend(specs.iter().filter_map(|spec| Some((of_stack(spec)?, spec.clone()))));
    for spec in specs {
        changes.take(spec.stack_name().unwrap_or_default());
        merges.extend(changes.take(&spec.name).map(|change| (change, spec)));
    }
    let is_spare = architecture.is_spare();
    if let Some(change) = changes.iter().find(|change| !is_spare(&change.name)) {
        let (name, class) = (excerpt(&change.name), &architecture.name);
        return Err(mismatch(format!("it changes {name}, which this {class} does not have")));
    }
    if merges.is_empty() {
        return Err(mismatch("it changes nothing in the model that reads and writes text"));
    }
    for (change, spec) in merges {
        let merged = merged(base, &change, spec, config)?;
        base.replace(merged.placed(place));
    }
    Ok(())
}

fn merged<P: Clone>(
    base: &Tensors<P>,
    change: &Change<P>,
    spec: TensorSpec,
    config: &AdapterConfig,
) -> Result<Tensor<Merged<P>>, ModelError> {
    let own = base.find(&spec.name);
    let original = own.or_else(|| base.find(spec.stack_name()?));
    let start = change.replacement().or(original).cloned();
    let start = start.ok_or_else(|| ModelError::tensor(&spec.name, "is missing"))?;
    let stack = spec.stack().filter(|stack| stack.shape.len() == start.shape.len());
    check_shape(&start, stack.map_or(&spec.shape, |stack| &stack.shape))?;
    let Source { dtype, float, bytes, .. } =
        Source::new(original.unwrap_or(&start), &spec.shape, 0)?;
    let place = Merged {
        update: update(change, &spec, config)?,
        shift: shift(change, &spec, config)?,
        token_rows: token_rows(change, &spec, config)?,
        first_row: stack.map_or(0, |stack| stack.place * spec.shape[0]),
        start,
        float,
    };
    let name = own.map_or(spec.name, |own| own.name.clone());
    Ok(Tensor { name, dtype, shape: spec.shape, bytes, place })
}

/// Gives the embedding and the head a tensor each, if the adapter changes either. Returns the
/// head's change if that is only the embedding's trained rows, which peft keeps tied.
fn untie<P: Clone>(
    base: &mut Tensors<P>,
    changes: &Changes<P>,
    head: &TensorSpec,
) -> Option<(Change<P>, TensorSpec)> {
    let (of_embedding, of_head) = (changes.get(EMBEDDING), changes.get(LM_HEAD));
    let frozen = of_embedding.into_iter().chain(of_head).find_map(|it| it.parts.get(&Part::Frozen));
    of_embedding.or(of_head)?;
    let shared = frozen.or(base.find(EMBEDDING)).or(base.find(LM_HEAD))?.clone();
    for name in [EMBEDDING, LM_HEAD] {
        if base.find(name).is_none() {
            base.replace(Tensor { name: name.to_owned(), ..shared.clone() });
        }
    }
    let change = of_embedding.filter(|_| of_head.is_none())?;
    let parts = [(Part::TokenRows, change.parts.get(&Part::TokenRows)?.clone())].into();
    Some((Change { parts, ..change.clone() }, head.clone()))
}

fn update<P: Clone>(
    change: &Change<P>,
    spec: &TensorSpec,
    config: &AdapterConfig,
) -> Result<Option<Update<P>>, ModelError> {
    let [down, up, embedding_down, embedding_up, magnitude] =
        [Part::Down, Part::Up, Part::EmbeddingDown, Part::EmbeddingUp, Part::Magnitude]
            .map(|part| change.parts.get(&part).cloned());
    let is_transposed = spec.is_transposed || embedding_down.is_some();
    let (down, up) = match (down.or(embedding_down), up.or(embedding_up)) {
        (None, None) => return Ok(None),
        (Some(down), Some(up)) if magnitude.is_some() == config.is_dora => (down, up),
        _ => return Err(incomplete(change)),
    };
    // Its factors are those of all experts if it is a stack, or the change is of the stack that it is in.
    let stack = spec.stack().filter(|_| !change.name.ends_with(".weight"));
    let first_row = stack.map_or(0, |stack| stack.place * spec.shape[0]);
    let (stacked, rows, columns) = match stack.map_or(&spec.shape, |stack| &stack.shape)[..] {
        [rows, columns] => (None, rows, columns),
        [experts, rows, columns] if !is_transposed && magnitude.is_none() => {
            (Some(Stacked { experts, first_row }), rows, columns)
        }
        _ => return Err(incomplete(change)),
    };
    let (outputs, inputs) = if is_transposed { (columns, rows) } else { (rows, columns) };
    let (rank, scale) = config.rank_and_scale(&change.layer)?;
    if !(1.0..=RANK_MAX as f64).contains(&rank) {
        let what = format!("the adapter gives {} a rank of {rank}", excerpt(&change.layer));
        return Err(ModelError::PastLimit { what, limit: RANK_MAX as u64 });
    }
    let ranks = rank as usize * stacked.map_or(1, |it| it.experts);
    check_shape(&down, &[ranks, inputs])?;
    check_shape(&up, &[outputs, ranks])?;
    magnitude.iter().try_for_each(|it| check_shape(it, &[outputs]))?;
    let column_squares = OnceLock::new();
    Ok(Some(Update { down, up, scale, is_transposed, stacked, magnitude, column_squares }))
}

fn shift<P: Clone>(
    change: &Change<P>,
    spec: &TensorSpec,
    config: &AdapterConfig,
) -> Result<Option<(Tensor<P>, f32)>, ModelError> {
    let Some(shift) = change.parts.get(&Part::Shift) else { return Ok(None) };
    check_shape(shift, &spec.shape)?;
    Ok(Some((shift.clone(), config.rank_and_scale(&change.layer)?.1)))
}

type TokenRows<P> = (Vec<usize>, Tensor<P>);

fn token_rows<P: Clone>(
    change: &Change<P>,
    spec: &TensorSpec,
    config: &AdapterConfig,
) -> Result<Option<TokenRows<P>>, ModelError> {
    let Some(rows) = change.parts.get(&Part::TokenRows) else { return Ok(None) };
    let tokens = config.trained_tokens(&change.layer);
    let &[count, width] = &spec.shape[..] else { return Err(incomplete(change)) };
    if let Some(token) = tokens.iter().find(|&&token| token >= count) {
        return Err(mismatch(format!("it trained the token {token}, and the base has {count}")));
    }
    check_shape(rows, &[tokens.len(), width])?;
    Ok(Some((tokens.to_vec(), rows.clone())))
}

fn check_shape<P>(tensor: &Tensor<P>, shape: &[usize]) -> Result<(), ModelError> {
    if tensor.shape == shape {
        return Source::new(tensor, shape, 0).map(drop);
    }
    let (name, found) = (excerpt(&tensor.name), &tensor.shape);
    Err(mismatch(format!("{name} has the shape {found:?}, where {shape:?} is needed")))
}

fn incomplete<P>(change: &Change<P>) -> ModelError {
    let problem = format!("does not have the parts that {ADAPTER_CONFIG_FILE} implies");
    ModelError::tensor(&change.name, problem)
}

fn mismatch(detail: impl Into<String>) -> ModelError {
    ModelError::AdapterMismatch(detail.into())
}

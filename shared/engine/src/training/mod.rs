//! Trains a judge: a Bradley-Terry head on the frozen state in which a base model ends a reply.
//!
//! The base is first written as a classifier with a head of zeros, and quantized like any other.
//! The states are read from that, so they are the very ones that the judge has when it is served.

mod base;
mod fit;
mod selection;

use std::{
    fs::File,
    io::{self, BufWriter, Read, Seek, Write},
    ops::RangeInclusive,
    path::Path,
};

use rayon::prelude::*;
use tiltyard_domain::{
    preference::{Agreement, Choices, Comparison, PromptDigest, TrainedOn},
    prompt::FormatterChoice,
    spec::GenerationParams,
};
use tiltyard_kernels::{Cpu, Float, Rows};

pub use self::base::Base;
use self::selection::Selection;
use crate::{
    Classifier, ModelError, Ranking, RewardModel,
    architecture::Architecture,
    checkpoint::{CONFIG_FILE, read_json},
    prompter::PromptError,
    reward::Context,
};

/// With fewer, some fold of the cross-validation would have no prompt.
pub const PROMPTS_MIN: usize = selection::FOLDS * selection::INNER_FOLDS;
/// With fewer, even a judge that agrees with 70% is hardly told from chance.
pub const PAIRS_MIN: usize = 50;

#[derive(Debug, thiserror::Error)]
pub enum TrainingError {
    #[error(transparent)]
    Model(#[from] ModelError),
    #[error("the base cannot read a prompt: {0}")]
    Prompt(#[from] PromptError),
    #[error("the base's states are no numbers; check its weights, or choose another")]
    NotFinite,
    #[error(transparent)]
    Disk(#[from] io::Error),
}

pub struct Trainer {
    cpu: Cpu,
    trunk: RewardModel,
    latest: Option<Context>,
    layers: RangeInclusive<usize>,
    width: usize,
    /// For each of those layers: each pair's chosen state less its rejected one. They are on disk,
    /// since only one layer's are needed at a time.
    differences: Vec<BufWriter<File>>,
    /// Of each pair, with the lengths of its replies.
    prompts: Vec<(PromptDigest, [usize; 2])>,
}

pub struct Head {
    /// How many layers come before it.
    pub layer: usize,
    pub regularization: f64,
    /// Of heads that were chosen and fitted in the same way, on prompts that they had not seen.
    pub agreement: Agreement,
    weights: Vec<f32>,
    trained_on: TrainedOn,
}

impl Trainer {
    /// `artifact` is made from [`Base::write_untrained`]. It keeps nameless files in `scratch`.
    pub fn new(
        base: &Base,
        artifact: &Path,
        scratch: &Path,
        cpu: Cpu,
    ) -> Result<Self, TrainingError> {
        let config = read_json(artifact, CONFIG_FILE)?;
        let trunk = Classifier::assemble(artifact, &config, Architecture::headless(&config)?, cpu)?;
        let files = base.layers_tried().map(|_| tempfile::tempfile_in(scratch).map(BufWriter::new));
        Ok(Self {
            cpu,
            trunk: RewardModel::new(trunk, artifact, &FormatterChoice::default())?,
            latest: None,
            layers: base.layers_tried(),
            width: base.width,
            differences: files.collect::<Result<_, _>>()?,
            prompts: Vec::new(),
        })
    }

    /// Reads these side by side, which takes a KV cache for each. What they have in common with the
    /// last one of the call before, such as a character or earlier turns, is not read again.
    pub fn read(&mut self, all: &[Choices]) -> Result<(), TrainingError> {
        let (trunk, latest) = (&self.trunk, self.latest.take());
        let rankings = all.par_iter().map(move |Choices { prompt, replies, .. }| {
            let (replies, params) =
                (Vec::from_iter(replies.iter().map(String::as_str)), GenerationParams::default());
            let mut ranking = trunk.rank_replies(prompt.chat.clone(), &replies, &params)?;
            latest.iter().for_each(|context| ranking.resume_from(context));
            Ok(ranking)
        });
        let rankings: Vec<_> = rankings.collect::<Result<_, PromptError>>()?;
        let (states, mut contexts): (Vec<_>, Vec<_>) =
            rankings.into_par_iter().map(Ranking::into_logits).unzip();
        self.latest = contexts.pop();
        if !states.iter().flatten().flatten().all(|number| number.is_finite()) {
            return Err(TrainingError::NotFinite);
        }
        for (Choices { prompt, replies, pairs }, states) in all.iter().zip(states) {
            let prompt = PromptDigest::of(&prompt.chat);
            for pair in pairs {
                self.keep(pair.map(|reply| &*states[reply]))?;
                self.prompts.push((prompt, Comparison::lengths_of(pair.map(|it| &*replies[it]))));
            }
        }
        Ok(())
    }

    fn keep(&mut self, [chosen, rejected]: [&[f32]; 2]) -> io::Result<()> {
        let difference = chosen.iter().zip(rejected).map(|(ours, theirs)| ours - theirs);
        let bytes = Vec::from_iter(difference.flat_map(f32::to_le_bytes));
        let layers = bytes.chunks(self.width * size_of::<f32>()).skip(self.layers.start() - 1);
        self.differences.iter_mut().zip(layers).try_for_each(|(file, layer)| file.write_all(layer))
    }

    /// It must have read [`PROMPTS_MIN`] prompts.
    pub fn fit(self) -> Result<Head, TrainingError> {
        let Self { cpu, trunk, latest, layers, width, differences, prompts } = self;
        drop((trunk, latest));
        let trained_on = TrainedOn(prompts.iter().map(|&(prompt, _)| prompt).collect());
        let distinct = Vec::from_iter(trained_on.0.iter().copied());
        let number = |(prompt, _): &(_, _)| distinct.partition_point(|other| other < prompt);
        let numbers = Vec::from_iter(prompts.iter().map(number));
        let mut selection = Selection::new(cpu, &numbers, distinct.len());
        for (layer, file) in layers.zip(differences) {
            selection.try_layer(layer, read_back(file, width)?);
        }
        let (best, points) = selection.finish();
        let compare = |((prompt, lengths), points)| Comparison { prompt, points, lengths };
        let agreement = Agreement::cross_validated(&Vec::from_iter(
            prompts.into_iter().zip(points).map(compare),
        ));
        Ok(Head {
            layer: best.layer,
            regularization: best.strength,
            agreement: agreement.expect("it has read some prompts"),
            weights: best.weights,
            trained_on,
        })
    }
}

fn read_back(file: BufWriter<File>, width: usize) -> io::Result<Rows> {
    let mut file = file.into_inner()?;
    let mut bytes = vec![0; width * size_of::<f32>()];
    let mut rows = Rows::zeros(file.stream_position()? as usize / bytes.len(), width);
    file.rewind()?;
    for row in rows.iter_mut() {
        file.read_exact(&mut bytes)?;
        Float::F32.decode_into(&bytes, row);
    }
    Ok(rows)
}

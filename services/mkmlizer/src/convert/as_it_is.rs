//! Copies the weight files of a model that only vLLM can run.

use std::{io::Read, path::Path};

use tiltyard_domain::failure::Failure;
use tiltyard_engine::{
    ModelError,
    checkpoint::{Tensors, open_file},
};

use super::{WeightFile, plan::generator_shard, sink::Sink};
use crate::{inspection::Inspected, task::Task};

const PIECE_BYTES: u64 = 4 << 20;

pub(super) fn copy(
    model: &Inspected,
    output: &Path,
    task: &Task,
) -> Result<Vec<WeightFile>, Failure> {
    let folder = &model.checkout.folder;
    let mut meter = task.meter("Copying".to_owned(), model.weight_bytes());
    let copy = |(number, name): (usize, &String)| {
        let (mut tensors, (source, size)) = (Tensors::default(), open_file(folder, name)?);
        tensors.add_safetensors(folder, name)?;
        let file = Sink::fill(output, &generator_shard(number), |sink| {
            let mut piece = Vec::new();
            for _ in 0..size.div_ceil(PIECE_BYTES) {
                if task.cancel.is_cancelled() {
                    return Err(Failure::cancelled());
                }
                piece.clear();
                let read = (&source).take(PIECE_BYTES).read_to_end(&mut piece);
                meter.add(read.map_err(ModelError::opening(folder, name))?);
                sink.push(&mut piece)?;
            }
            Ok(())
        })?;
        Ok(WeightFile {
            file,
            tensors: tensors.iter().map(|it| (it.name.clone(), it.bytes)).collect(),
        })
    };
    model.weight_files.names.iter().enumerate().map(copy).collect()
}

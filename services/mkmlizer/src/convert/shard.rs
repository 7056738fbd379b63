//! Writes the weight files, reading and rounding one piece of one tensor at a time.

use std::{collections::HashMap, path::Path};

use tiltyard_domain::{artifact::ManifestFile, failure::Failure};
use tiltyard_engine::{
    ModelError,
    checkpoint::{Source, safetensors_header},
};
use tiltyard_kernels::quantize::{Layout, Quantized};

use super::{
    plan::{Content, Shard},
    sink::Sink,
};
use crate::{
    device::Device,
    task::{Meter, Task},
};

pub(super) struct ShardWriter<'a> {
    device: Device,
    task: &'a Task,
    meter: Meter<'a>,
    piece: Vec<u8>,
    rounded: Quantized,
    squared_errors: f64,
    squared_weights: f64,
}

impl<'a> ShardWriter<'a> {
    pub(super) fn new(device: Device, task: &'a Task, source_bytes: u64) -> Self {
        let meter = task.meter("Quantizing".to_owned(), source_bytes);
        Self {
            device,
            task,
            meter,
            piece: Vec::new(),
            rounded: Quantized::default(),
            squared_errors: 0.0,
            squared_weights: 0.0,
        }
    }

    /// Root mean square of the errors over that of the weights; `None` if nothing was rounded.
    pub(super) fn relative_error(&self) -> Option<f64> {
        (self.squared_weights > 0.0).then(|| (self.squared_errors / self.squared_weights).sqrt())
    }

    pub(super) fn write(
        &mut self,
        shard: &Shard<'_>,
        folder: &Path,
    ) -> Result<ManifestFile, Failure> {
        Sink::fill(folder, &shard.name, |sink| {
            let listed = shard.entries.iter().map(|it| (&*it.name, it.dtype, &*it.shape));
            sink.push(&mut safetensors_header(listed))?;
            let mut scales = HashMap::new();
            for entry in &shard.entries {
                let source = &entry.source;
                let key = (&source.tensor.name, source.place);
                match entry.content {
                    Content::Copy => self.copy(source, sink)?,
                    Content::Packed(layout) => {
                        drop(scales.insert(key, self.pack(source, layout, sink)?))
                    }
                    Content::Scales => sink.push(&mut scales.remove(&key).unwrap_or_default())?,
                    Content::Shape => {
                        sink.push(
                            &mut source
                                .shape
                                .iter()
                                .flat_map(|&size| (size as i64).to_le_bytes())
                                .collect(),
                        )?;
                    }
                }
            }
            Ok(())
        })
    }

    fn copy(&mut self, source: &Source<'_>, sink: &Sink) -> Result<(), Failure> {
        let (float, piece_bytes) = (source.float, self.device.piece_bytes());
        for start in (0..source.bytes).step_by(piece_bytes) {
            self.read(source, start, piece_bytes)?;
            if !float.all_finite(&self.piece) {
                return Err(not_finite(source));
            }
            sink.push(&mut self.piece)?;
        }
        Ok(())
    }

    /// Returns the scales.
    fn pack(
        &mut self,
        source: &Source<'_>,
        layout: Layout,
        sink: &Sink,
    ) -> Result<Vec<u8>, Failure> {
        let float = source.float;
        let piece_bytes = self.device.piece_bytes().next_multiple_of(layout.group * float.bytes());
        let mut scales = Vec::new();
        for start in (0..source.bytes).step_by(piece_bytes) {
            self.read(source, start, piece_bytes)?;
            self.device.quantize(layout, float, &self.piece, &mut self.rounded)?;
            // Added one by one, so that the sums do not depend on the size of the pieces.
            for &[errors, weights] in &self.rounded.squares {
                self.squared_errors += f64::from(errors);
                self.squared_weights += f64::from(weights);
            }
            if !(self.squared_errors + self.squared_weights).is_finite() {
                return Err(not_finite(source));
            }
            scales.extend_from_slice(&self.rounded.scales);
            sink.push(&mut self.rounded.packed)?;
        }
        Ok(scales)
    }

    fn read(&mut self, source: &Source<'_>, start: usize, at_most: usize) -> Result<(), Failure> {
        if self.task.cancel.is_cancelled() {
            return Err(Failure::cancelled());
        }
        self.piece.resize(at_most.min(source.bytes - start), 0);
        self.meter.add(self.piece.len());
        Ok(source.read_at(start, &mut self.piece)?)
    }
}

fn not_finite(source: &Source<'_>) -> Failure {
    ModelError::tensor(
        &source.tensor.name,
        "holds NaN or infinite numbers, as a merge or training that went wrong leaves",
    )
    .into()
}

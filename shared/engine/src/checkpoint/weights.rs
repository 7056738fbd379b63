//! Loads an artifact's tensors into the forms that the kernels take.

use std::sync::Arc;

use safetensors::Dtype;
use tiltyard_kernels::{
    Cpu, Float, Matrix, Rows,
    quantize::{Bits, Layout, Quantized},
};

use super::{Packing, Tensors};
use crate::ModelError;

/// For weights that are stored as floats and rounded as they are loaded.
const GROUPS_ON_LOAD: [usize; 2] = [64, 32];
/// A layer of four bits with fewer inputs is held at eight. That spares its activations their coarse
/// rounding, and it is too small to cost time or memory.
const INT4_INPUTS_MIN: usize = 256;

pub(crate) struct Weights {
    pub(crate) cpu: Cpu,
    pub(crate) tensors: Tensors,
    pub(crate) packing: Option<Packing>,
    pub(crate) is_unrounded: bool,
}

/// The weights of a linear layer.
pub(crate) enum Weight {
    Rounded(Matrix),
    /// With a row for each output.
    Unrounded(Table),
}

impl Weight {
    pub(crate) fn apply(&self, cpu: Cpu, input: &Rows) -> Rows {
        match self {
            Self::Rounded(matrix) => cpu.matmul(input, matrix),
            Self::Unrounded(table) => cpu.matmul_unrounded(input, table.float, &table.bytes),
        }
    }
}

impl Weights {
    pub(crate) fn vector(&self, name: &str, len: usize) -> Result<Vec<f32>, ModelError> {
        let tensor = self.tensors.get(name, &[len])?;
        Ok(tensor.float()?.decode(&tensor.read()?))
    }

    /// With a row for each step along the first axis.
    pub(crate) fn table<const AXES: usize>(
        &self,
        name: &str,
        shape: [usize; AXES],
    ) -> Result<Table, ModelError> {
        let (tensor, width) = (self.tensors.get(name, &shape)?, shape[1..].iter().product());
        Ok(Table { float: tensor.float()?, width, bytes: tensor.read()?.into() })
    }

    /// One of a stack of linear layers that are stored as floats.
    pub(crate) fn of_stack(
        &self,
        name: &str,
        shape: [usize; 3],
        index: usize,
    ) -> Result<Weight, ModelError> {
        let tensor = self.tensors.get(name, &shape)?;
        let mut bytes = vec![0; tensor.bytes / shape[0]];
        tensor.read_at(index * bytes.len(), &mut bytes)?;
        Ok(self.linear(&Table { float: tensor.float()?, width: shape[2], bytes: bytes.into() }))
    }

    /// A table as a linear layer, with one output for each row.
    pub(crate) fn linear(&self, table: &Table) -> Weight {
        match self.is_unrounded {
            true => Weight::Unrounded(table.clone()),
            false => Weight::Rounded(table.to_matrix(self.cpu)),
        }
    }

    /// Layers that take the same input, each with its number of outputs, as one matrix.
    pub(crate) fn fused(
        &self,
        layers: &[(String, usize)],
        inputs: usize,
    ) -> Result<Weight, ModelError> {
        if self.is_unrounded {
            let tables = layers.iter().map(|(name, outputs)| self.table(name, [*outputs, inputs]));
            return Ok(Weight::Unrounded(Table::stacked(&tables.collect::<Result<Vec<_>, _>>()?)));
        }
        let packing = self.packing.ok_or_else(|| {
            ModelError::MissingFile(format!("{} in config.json", Packing::CONFIG_KEY))
        })?;
        let layout = packing.layout(inputs);
        let (mut packed, mut scales) = (Vec::new(), Vec::new());
        for (name, outputs) in layers {
            let [words, scale] = packing
                .stored(name, [*outputs, inputs])
                .map(|(name, shape)| self.tensors.get(&name, &shape));
            let (words, scale) = (words?, scale?);
            if words.dtype != Dtype::I32 || !inputs.is_multiple_of(layout.group) {
                return Err(ModelError::tensor(&words.name, "is not packed as config.json says"));
            }
            let start = packed.len();
            packed.resize(start + words.bytes, 0);
            words.read_at(0, &mut packed[start..])?;
            scales.extend(scale.float()?.decode(&scale.read()?));
        }
        let (layout, packed) = match layout.bits {
            Bits::Four if inputs < INT4_INPUTS_MIN => at_eight_bits(layout, &packed),
            _ => (layout, packed),
        };
        Ok(Weight::Rounded(Matrix::from_packed(layout, inputs, &packed, &scales)))
    }

    /// A layer that is stored as floats of the shape `[inputs, outputs]`, as GPT-2's are.
    pub(crate) fn transposed(
        &self,
        name: &str,
        [inputs, outputs]: [usize; 2],
    ) -> Result<Weight, ModelError> {
        /// Rows that are read side by side, so that each line of the result is written whole.
        const BAND: usize = 16;
        let table = self.table(name, [inputs, outputs])?;
        let mut flipped = vec![[0; 4]; inputs * outputs];
        for first in (0..inputs).step_by(BAND) {
            let band = table.lookup(first..inputs.min(first + BAND));
            for (output, row) in flipped.chunks_exact_mut(inputs).enumerate() {
                for (number, source) in row[first..].iter_mut().zip(band.iter()) {
                    *number = source[output].to_le_bytes();
                }
            }
        }
        let flipped =
            Table { float: Float::F32, width: inputs, bytes: flipped.into_flattened().into() };
        Ok(match self.is_unrounded {
            true => Weight::Unrounded(flipped.in_format(table.float)),
            false => self.linear(&flipped),
        })
    }
}

/// The same numbers, of which each is stored plus half of its range.
fn at_eight_bits(narrow: Layout, packed: &[u8]) -> (Layout, Vec<u8>) {
    let wide = Layout { bits: Bits::Eight, ..narrow };
    let groups = packed.chunks(narrow.packed_bytes()).flat_map(|group| {
        let nibbles = group.iter().flat_map(|byte| [byte & 0xf, byte >> 4]);
        nibbles.map(|nibble| nibble + (128 - 8)).take(wide.packed_bytes())
    });
    (wide, groups.collect())
}

/// Rows of floats in the format in which they were stored.
#[derive(Clone)]
pub(crate) struct Table {
    float: Float,
    width: usize,
    /// Shared, so that a tied head takes no memory of its own.
    bytes: Arc<Vec<u8>>,
}

impl Table {
    /// One below the other, in the widest format if theirs differ.
    fn stacked(tables: &[Self]) -> Self {
        let Self { float, width, .. } = tables[0];
        let float = if tables.iter().all(|it| it.float == float) { float } else { Float::F32 };
        let parts = Vec::from_iter(tables.iter().map(|table| table.in_format(float)));
        let bytes = Vec::from_iter(parts.iter().map(|part| &part.bytes[..])).concat();
        Self { float, width, bytes: bytes.into() }
    }

    fn in_format(&self, float: Float) -> Self {
        if float == self.float {
            return self.clone();
        }
        let numbers = self.float.decode(&self.bytes);
        let mut bytes = vec![0; numbers.len() * float.bytes()];
        for (number, place) in numbers.into_iter().zip(bytes.chunks_exact_mut(float.bytes())) {
            float.encode(number, place);
        }
        Self { float, width: self.width, bytes: bytes.into() }
    }

    pub(crate) fn count(&self) -> usize {
        self.bytes.len() / (self.width * self.float.bytes())
    }

    pub(crate) fn rows(&self) -> Rows {
        self.lookup(0..self.count())
    }

    pub(crate) fn lookup(&self, indices: impl ExactSizeIterator<Item = usize>) -> Rows {
        let row_bytes = self.width * self.float.bytes();
        let mut rows = Rows::zeros(indices.len(), self.width);
        for (row, index) in rows.iter_mut().zip(indices) {
            self.float.decode_into(&self.bytes[index * row_bytes..][..row_bytes], row);
        }
        rows
    }

    /// At eight bits.
    fn to_matrix(&self, cpu: Cpu) -> Matrix {
        let group = GROUPS_ON_LOAD.into_iter().find(|&size| self.width.is_multiple_of(size));
        let layout = Layout { bits: Bits::Eight, group: group.unwrap_or(self.width) };
        let mut rounded = Quantized::default();
        cpu.quantize(layout, self.float, &self.bytes, &mut rounded);
        Matrix::from_packed(
            layout,
            self.width,
            &rounded.packed,
            &self.float.decode(&rounded.scales),
        )
    }
}

//! The `pack-quantized` format of compressed-tensors, as far as Tiltyard writes it.

use serde_json::{Value, json};
use tiltyard_domain::spec::Scheme;
use tiltyard_kernels::quantize::{Bits, Layout};

use super::Json;
use crate::ModelError;

/// How every linear layer of one model is quantized.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Packing {
    bits: Bits,
    /// `None` for one scale a row.
    group: Option<usize>,
}

impl Packing {
    pub const CONFIG_KEY: &str = "quantization_config";
    /// Set in the config of an artifact of which the predictor rounds nothing as it loads.
    pub const UNROUNDED_KEY: &str = "tiltyard_unrounded";

    /// The format has no short last group, so the group size must divide every layer's inputs.
    pub(crate) fn choose(
        scheme: Scheme,
        inputs: impl Iterator<Item = usize> + Clone,
    ) -> Option<Self> {
        let (bits, sizes) = match scheme {
            Scheme::Int8 => (Bits::Eight, &[128, 64, 32][..]),
            Scheme::Int4 => (Bits::Four, &[32][..]),
            Scheme::None => return None,
        };
        let divides_all = |size: &usize| inputs.clone().all(|inputs| inputs.is_multiple_of(*size));
        Some(Self { bits, group: sizes.iter().copied().find(divides_all) })
    }

    pub(crate) fn has_groups(self) -> bool {
        self.group.is_some()
    }

    pub fn layout(self, inputs: usize) -> Layout {
        Layout { bits: self.bits, group: self.group.unwrap_or(inputs) }
    }

    /// The names and shapes of the packed weights and of the scales that replace a weight.
    pub fn stored(self, weight: &str, [outputs, inputs]: [usize; 2]) -> [(String, [usize; 2]); 2] {
        let layout = self.layout(inputs);
        let groups = inputs / layout.group;
        [
            (format!("{weight}_packed"), [outputs, groups * layout.packed_bytes() / 4]),
            (format!("{weight}_scale"), [outputs, groups]),
        ]
    }

    /// `ignored` names the linear layers that stay floats.
    pub fn to_config(self, ignored: &[&str]) -> Value {
        json!({
            "quant_method": "compressed-tensors",
            "format": "pack-quantized",
            "quantization_status": "compressed",
            "config_groups": {"group_0": {
                "targets": ["Linear"],
                "weights": {
                    "num_bits": self.bits as u8,
                    "type": "int",
                    "symmetric": true,
                    "strategy": if self.group.is_some() { "group" } else { "channel" },
                    "group_size": self.group,
                    "dynamic": false,
                },
                "input_activations": null,
                "output_activations": null,
            }},
            "ignore": ignored,
            "kv_cache_scheme": null,
        })
    }

    /// `None` for a model of floats. Only what [`to_config`](Self::to_config) writes is accepted,
    /// since any other setting could change what the weights mean.
    pub(crate) fn from_config(config: &Json, ignored: &[&str]) -> Result<Option<Self>, ModelError> {
        let Some(found) = config.get(Self::CONFIG_KEY).filter(|found| !found.is_null()) else {
            return Ok(None);
        };
        let groups = [None, Some(32), Some(64), Some(128)];
        let mut ours = [Bits::Eight, Bits::Four]
            .into_iter()
            .flat_map(|bits| groups.map(|group| Self { bits, group }));
        ours.find(|packing| packing.to_config(ignored) == *found)
            .map(Some)
            .ok_or(ModelError::AlreadyQuantized)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_group_is_the_largest_that_divides_every_layer() {
        let group =
            |inputs: [usize; 2]| Packing::choose(Scheme::Int8, inputs.into_iter()).unwrap().group;
        assert_eq!(
            [[2048, 8192], [576, 1536], [96, 64], [40, 64]].map(group),
            [Some(128), Some(64), Some(32), None]
        );
    }
}

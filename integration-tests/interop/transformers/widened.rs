//! An int4 artifact's very numbers, stored at eight bits.
//!
//! The engine rounds activations coarsely for weights of four bits. With this copy it does not, and
//! so must agree with transformers as closely as for any other artifact.

use std::{collections::BTreeMap, fs};

use safetensors::{Dtype, SafeTensors, serialize_to_file, tensor::TensorView};

use crate::harness::{files_under, read_json, set_in_config};

/// Returns the copy's folder.
pub(super) fn widened(artifact: &str) -> String {
    let (copy, mut tensors) = (format!("{artifact}-widened"), BTreeMap::new());
    fs::create_dir(&copy).unwrap();
    for name in files_under(artifact).iter().filter(|name| !name.ends_with(".index.json")) {
        let bytes = fs::read(format!("{artifact}/{name}")).unwrap();
        if name.ends_with(".safetensors") {
            let all = SafeTensors::deserialize(&bytes).unwrap().tensors().into_iter();
            tensors.extend(
                all.map(|(name, it)| (name, (it.dtype(), it.shape().to_vec(), it.data().to_vec()))),
            );
        } else {
            fs::write(format!("{copy}/{name}"), bytes).unwrap();
        }
    }
    for (name, (_, shape, packed)) in tensors.clone() {
        let Some(weight) = name.strip_suffix("_packed") else { continue };
        let inputs =
            i64::from_le_bytes(*tensors[&format!("{weight}_shape")].2.last_chunk().unwrap());
        let words = (inputs as usize).div_ceil(4);
        let rows = packed.chunks(4 * shape[1]).flat_map(|row| {
            let nibbles = row.iter().flat_map(|byte| [byte & 0xf, byte >> 4]);
            nibbles.map(|nibble| nibble + 128 - 8).take(4 * words)
        });
        tensors.insert(name, (Dtype::I32, vec![shape[0], words], rows.collect()));
    }
    let views = tensors.iter().map(|(name, (dtype, shape, bytes))| {
        (name, TensorView::new(*dtype, shape.clone(), bytes).unwrap())
    });
    serialize_to_file(views, None, format!("{copy}/model.safetensors").as_ref()).unwrap();

    let mut packing = read_json(format!("{copy}/config.json"))["quantization_config"].take();
    packing["config_groups"]["group_0"]["weights"]["num_bits"] = 8.into();
    set_in_config(&copy, "quantization_config", packing);
    copy
}

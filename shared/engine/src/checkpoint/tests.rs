use std::{collections::BTreeSet, fs, io::Cursor, path::Path};

use proptest::{
    collection::{btree_map, btree_set, vec},
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};
use safetensors::{Dtype, tensor::TensorView};
use serde_json::json;

use super::{
    tensor::{HEADER_MAX_BYTES, TENSORS_MAX},
    *,
};
use crate::ModelError;

const PICKLE: &[u8] = include_bytes!(
    "../../../../integration-tests/fixtures/pickles/one-label-reward/pytorch_model-00002-of-00002.bin"
);

fn read(format: Format, bytes: &[u8]) -> Result<Headers, ModelError> {
    let mut headers = Headers::default();
    headers.add(Header::read(format, "weights", bytes.len() as u64, Cursor::new(bytes))?)?;
    Ok(headers)
}

/// As the reference implementation writes them.
fn serialize<'a>(tensors: impl Iterator<Item = (&'a String, &'a Vec<usize>)>) -> Vec<u8> {
    let view = |shape: &Vec<usize>| {
        let zeros = &[0; 256][..2 * shape.iter().product::<usize>()];
        TensorView::new(Dtype::BF16, shape.clone(), zeros).unwrap()
    };
    safetensors::serialize(tensors.map(|(name, shape)| (name, view(shape))), None).unwrap()
}

fn shard(number: usize, count: usize) -> String {
    format!("model-{number:05}-of-{count:05}.safetensors")
}

#[test]
fn a_header_past_a_limit_is_refused_and_one_at_it_is_not() {
    // Nothing follows the length, so reading any further would give another error.
    let opening = Cursor::new((HEADER_MAX_BYTES + 1).to_le_bytes());
    let refusal = Header::read(Format::Safetensors, "weights", 1 << 40, opening).err();
    assert!(matches!(refusal, Some(ModelError::PastLimit { limit: HEADER_MAX_BYTES, .. })));

    let (names, shape) = (Vec::from_iter((0..=TENSORS_MAX).map(|name| name.to_string())), vec![1]);
    let file = |count| serialize(names[..count].iter().map(|name| (name, &shape)));
    assert!(read(Format::Safetensors, &file(TENSORS_MAX)).is_ok());
    let refusal = read(Format::Safetensors, &file(TENSORS_MAX + 1)).err();
    assert!(matches!(refusal, Some(ModelError::PastLimit { .. })));

    let shards = BTreeSet::from_iter((1..=1001).map(|number| shard(number, 1001)));
    let refusal = WeightFiles::choose(Path::new(""), &shards);
    assert!(matches!(refusal, Err(ModelError::PastLimit { limit: 1000, .. })));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_header_reads_as_it_was_written_and_no_part_of_a_file_passes_for_the_whole(
        tensors in btree_map("\\PC{1,8}", vec(0..5usize, 0..4), 1..6),
        cut: Index,
    ) {
        let file = serialize(tensors.iter());
        let headers = read(Format::Safetensors, &file).unwrap();
        prop_assert!(headers.names().eq(tensors.keys()));
        prop_assert!(tensors.iter().all(|(name, shape)| headers.get(name, shape).is_ok()));
        let refusal = read(Format::Safetensors, &file[..cut.index(file.len())]).err();
        prop_assert!(matches!(refusal, Some(ModelError::Truncated { .. })), "{refusal:?}");
    }

    #[test]
    fn a_damaged_header_is_refused_or_describes_only_what_the_file_has(
        tensors in btree_map("[a-z]", vec(1..5usize, 1..3), 1..3),
        place: Index,
        byte in prop_oneof![any::<u8>(), b'0'..=b'9'],
    ) {
        let mut file = serialize(tensors.iter());
        *place.get_mut(&mut file) = byte;
        for tensor in header::safetensors("weights", file.len() as u64, &file[..]).unwrap_or_default() {
            prop_assert!(tensor.place as usize + tensor.bytes <= file.len());
            prop_assert_eq!(8 * tensor.bytes, tensor.shape.iter().product::<usize>() * tensor.dtype.bitsize());
        }
    }

    #[test]
    fn a_damaged_pickle_is_refused_or_gives_tensors_as_long_as_their_shapes(
        // The pickle is at the start of the archive, and the directory at its end.
        damage in vec((prop_oneof![0..1500usize, PICKLE.len() - 1500..PICKLE.len()], any::<u8>()), 1..3),
    ) {
        let (folder, mut file) = (tempfile::tempdir().unwrap(), PICKLE.to_vec());
        damage.into_iter().for_each(|(place, byte)| file[place] = byte);
        let Ok(headers) = read(Format::Pickle, &file) else { return Ok(()) };
        fs::write(folder.path().join("weights"), file).unwrap();
        for tensor in pickle::unpack(folder.path(), "weights", folder.path(), |_| true).unwrap_or_default() {
            prop_assert_eq!(8 * tensor.read().unwrap().len(), tensor.shape.iter().product::<usize>() * tensor.dtype.bitsize());
            prop_assert!(headers.find(&tensor.name).is_some());
        }
    }

    #[test]
    fn pythons_numbers_that_are_not_finite_read_as_null_and_no_text_changes(
        text in r#"(NaN|-Infinity|"|\\|a| ){0,6}"#,
        number in select(&["NaN", "Infinity", "-Infinity"][..]),
    ) {
        let file = format!(r#"{{"before": {0}, "limit": [{number}], "after": {0}}}"#, json!(text));
        let read = files::parse_json(CONFIG_FILE, file.as_bytes()).unwrap();
        prop_assert_eq!(json!(read), json!({"before": text, "limit": [null], "after": text}));
    }

    #[test]
    fn an_index_names_no_file_outside_its_folder(
        format in select(&Format::ALL[..]),
        names in vec(r"(\.|\.\.|/|\\|a|b|\x00){0,3}", 1..3),
    ) {
        let map: Json = names.iter().map(|name| (format!("tensor of {name}"), json!(name))).collect();
        let index = Json::from_iter([("weight_map".to_owned(), map.into())]);
        let Ok(files) = format.indexed(&index) else {
            prop_assert!(names.iter().any(|name| !name.starts_with(['a', 'b']) || name.contains(['/', '\\', '\0'])));
            return Ok(());
        };
        for file in files {
            let path = Path::new("/repository").join(&file);
            prop_assert!(path.parent() == Some(Path::new("/repository")) && path.file_name().unwrap() == &*file);
        }
    }

    #[test]
    fn shards_without_an_index_are_taken_only_as_the_one_whole_set(
        present in btree_set((1..4usize, 1..4usize).prop_map(|(a, b)| shard(a.min(b), a.max(b))), 0..6),
    ) {
        let sets = (1..4).map(|count| Vec::from_iter((1..=count).map(|number| shard(number, count))));
        let whole = Vec::from_iter(sets.filter(|set| set.iter().all(|name| present.contains(name))));
        prop_assert_eq!(Format::Safetensors.whole_set(&present), (whole.len() == 1).then(|| whole[0].clone()));
    }
}

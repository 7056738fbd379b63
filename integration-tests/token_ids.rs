//! Token ids against transformers' `AutoTokenizer`, for folders that have a `tokenizer.json`.

use std::{collections::BTreeMap, fs, path::Path};

use serde::Deserialize;
use serde_json::json;
use tiltyard_domain::prompt::Text;
use tiltyard_engine::{
    Outline, Tokenizer,
    architecture::Architecture,
    checkpoint::{CONFIG_FILE, Json, SmallFiles, TOKENIZER_FILE},
    vocabulary::reconcile,
};

use crate::harness::{Scratch, fixture, read_json};

/// What `fixtures/folders.py` wrote.
pub(crate) struct Folders {
    inputs: Inputs,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Inputs {
    texts: Vec<String>,
    /// Each `tokenizer.json` by its name: a fixture's, and what replaces parts of it.
    saved: BTreeMap<String, (String, Json)>,
}

#[derive(Deserialize)]
struct Case {
    saved: String,
    written: Json,
    /// Whether `AutoTokenizer` garbles text, so that the rest is what the file's own rules give.
    is_garbled: bool,
    ids: Vec<Vec<u32>>,
    pair: Vec<u32>,
    types: Option<Vec<u32>>,
    decoded: Vec<String>,
}

impl Folders {
    pub(crate) fn read(path: &str) -> Self {
        let text = fs::read_to_string(path).unwrap();
        let (inputs, cases) = text.split_once('\n').unwrap();
        let cases = cases.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        Self { inputs: serde_json::from_str(inputs).unwrap(), cases }
    }

    fn chosen() -> Self {
        Self::read(&fixture("vocabularies/folders.jsonl"))
    }

    fn files(&self, case: &Case) -> SmallFiles {
        let (source, changes) = &self.inputs.saved[&case.saved];
        let mut saved = read_json(fixture(&format!("{source}/{TOKENIZER_FILE}")));
        saved.as_object_mut().unwrap().extend(changes.clone());
        let mut files = SmallFiles::default();
        files.insert(TOKENIZER_FILE, saved.to_string().into_bytes());
        for (file, content) in &case.written {
            let name = SmallFiles::NAMES.into_iter().find(|name| name == file).unwrap();
            files.insert(name, content.to_string().into_bytes());
        }
        files
    }

    /// Returns how many folders there are.
    pub(crate) fn assert_ids_agree(&self) -> usize {
        let texts = &self.inputs.texts;
        for case in &self.cases {
            let (files, about) =
                (self.files(case), format!("{} with {}", case.saved, json!(case.written)));
            let mut config = files.json(CONFIG_FILE).unwrap();
            let role = Architecture::likely_role(&config);
            let architecture = Architecture::admit(&mut config, role).unwrap();
            let made = reconcile(&files, &architecture).unwrap();
            let is_told = made.warnings.iter().any(|text| text.contains("would garble"));
            assert_eq!(is_told, case.is_garbled, "{about}");

            let library = tokenizers::Tokenizer::from_bytes(&made.json).unwrap();
            let engine = Tokenizer::from_bytes(&made.json).unwrap();
            for ((text, ids), decoded) in texts.iter().zip(&case.ids).zip(&case.decoded) {
                let [whole, bare] = [true, false].map(|frames| library.encode(&**text, frames));
                assert_eq!(whole.unwrap().get_ids(), ids, "{text:?} for {about}");
                assert_eq!(&library.decode(ids, true).unwrap(), decoded, "{about}");
                let ours = engine.encode_bare(&Text::markup(text)).unwrap();
                assert_eq!(ours, bare.unwrap().get_ids(), "{text:?} for {about}");
            }
            let pair = library.encode((&*texts[0], &*texts[2]), true).unwrap();
            assert_eq!(pair.get_ids(), case.pair, "{about}");
            assert!(case.types.iter().all(|types| types == pair.get_type_ids()), "{about}");
        }
        self.cases.len()
    }
}

#[test]
fn a_folder_gives_the_ids_of_auto_tokenizer_unless_those_garble_the_text() {
    assert!(Folders::chosen().assert_ids_agree() > 0);
}

#[tokio::test]
async fn a_new_artifact_has_the_ids_of_its_whole_folder_and_a_stored_one_keeps_its_own() {
    let (scratch, folders) = (Scratch::new(), Folders::chosen());
    // Turn markers that only tokenizer_config.json lists, and Phi-3's files under a Llama config.
    for (saved, marker) in [("pieces", "<|im_start|>"), ("phi3", "<|user|>")] {
        let case = folders.cases.iter().find(|case| case.saved == saved).unwrap();
        let mut texts = folders.inputs.texts.iter().zip(&case.ids);
        let (text, ids) = texts.find(|(text, _)| text.starts_with(marker)).unwrap();
        let put_tokenizer_in = |folder: &str| {
            let files = folders.files(case);
            for (name, bytes) in files.iter().filter(|(name, _)| *name != CONFIG_FILE) {
                fs::write(format!("{folder}/{name}"), bytes).unwrap();
            }
        };
        let ids_in = |artifact: &str| {
            Outline::load(Path::new(artifact)).unwrap().tokenizer.encode(text).unwrap()
        };
        let model = scratch.copy_of("tiny-llama", saved);
        put_tokenizer_in(&model);
        let artifact = scratch.quantize(&model, &[]).await;
        assert_eq!(&ids_in(&artifact), ids, "{saved}");

        // An artifact used to have the files as they were submitted.
        put_tokenizer_in(&artifact);
        let alone = tokenizers::Tokenizer::from_file(format!("{model}/{TOKENIZER_FILE}")).unwrap();
        assert_eq!(ids_in(&artifact), alone.encode(&**text, true).unwrap().get_ids(), "{saved}");
        assert_ne!(&ids_in(&artifact), ids, "{saved}");
    }
}

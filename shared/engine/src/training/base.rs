//! Writes the first layers of a base model, and a head, as an ordinary classifier's folder.

use std::{
    fs::{self, File},
    io::Write,
    ops::RangeInclusive,
    path::Path,
};

use serde_json::{Value, json};
use tiltyard_domain::artifact::Role;

use super::{Head, TrainingError};
use crate::{
    ModelError, Tokenizer,
    architecture::{Architecture, EMBEDDING},
    checkpoint::{
        CONFIG_FILE, Dtype, GENERATION_CONFIG_FILE, Json, PROCESSOR_TEMPLATE_FILE, Packing,
        SmallFiles, TEMPLATE_FILE, TOKENIZER_CONFIG_FILE, TRAINED_ON_FILE, Tensors,
        safetensors_header,
    },
    prompter::own_template,
};

const WEIGHTS_FILE: &str = "model.safetensors";
const SCORE: &str = "score.weight";
const PIECE_BYTES: usize = 4 << 20;
/// For a base that has no chat template, or none that works.
const PLAIN_TEMPLATE: &str = "{{ bos_token or '' }}\
    {% for message in messages %}{{ message.role + ': ' + message.content + '\\n\\n' }}{% endfor %}";
/// With today's date in its prompts, a judge would read other texts than it learnt from.
const FIXED_DATE: &str = "{% macro strftime_now(format) %}1 Jan 2025{% endmacro %}\n";

/// An artifact whose weights are not rounded.
pub struct Base {
    pub layers: usize,
    pub has_own_template: bool,
    pub(super) width: usize,
    /// That of a classifier with all the layers.
    config: Json,
    small_files: SmallFiles,
    tensors: Tensors,
}

impl Base {
    pub fn open(artifact: &Path) -> Result<Self, TrainingError> {
        let (mut files, tokenizer) = (SmallFiles::read(artifact)?, Tokenizer::load(artifact)?);
        let mut of_tokenizer = files.optional_json(TOKENIZER_CONFIG_FILE)?;
        let padding = of_tokenizer
            .get("pad_token")
            .and_then(|token| tokenizer.token(token.as_str().or(token["content"].as_str())?));
        let config = as_a_classifier(files.json(CONFIG_FILE)?, padding);
        let architecture = Architecture::headless(&config)?;

        let has_own_template = own_template::load(artifact, &tokenizer).is_ok();
        let template = match has_own_template.then(|| own_template::source(artifact)).transpose()? {
            Some(own) if own.contains("strftime_now") => FIXED_DATE.to_owned() + &own,
            own => own.unwrap_or_else(|| PLAIN_TEMPLATE.to_owned()),
        };
        files.insert(TEMPLATE_FILE, template.into());
        of_tokenizer.shift_remove("chat_template");
        files.insert(TOKENIZER_CONFIG_FILE, pretty(of_tokenizer));
        files.remove(GENERATION_CONFIG_FILE);
        files.remove(PROCESSOR_TEMPLATE_FILE);

        let tensors = Tensors::open(artifact)?;
        let embedding = tensors.find(EMBEDDING).and_then(|table| table.shape.last().copied());
        Ok(Self {
            layers: architecture.dimensions().layers,
            has_own_template,
            width: embedding.ok_or_else(|| ModelError::tensor(EMBEDDING, "is missing"))?,
            config,
            small_files: files,
            tensors,
        })
    }

    /// The first layers know little but the last words, and the last ones little but the next word.
    pub fn layers_tried(&self) -> RangeInclusive<usize> {
        self.layers.div_ceil(4)..=(2 * self.layers).div_ceil(3)
    }

    /// With every layer that is tried, and a head of zeros.
    pub fn write_untrained(&self, out: &Path) -> Result<(), TrainingError> {
        self.write(*self.layers_tried().end(), &vec![0.0; self.width], out)
    }

    pub fn write_judge(&self, head: &Head, out: &Path) -> Result<(), TrainingError> {
        self.write(head.layer, &head.weights, out)?;
        Ok(fs::write(out.join(TRAINED_ON_FILE), head.trained_on.to_string())?)
    }

    fn write(&self, layers: usize, head: &[f32], out: &Path) -> Result<(), TrainingError> {
        let mut config = self.config.clone();
        config.insert("num_hidden_layers".to_owned(), layers.into());
        if let Some(Value::Array(kinds)) = config.get_mut("layer_types") {
            kinds.truncate(layers);
        }
        let architecture = Architecture::recognize(&config, Role::Reward)?;
        architecture.export(&mut config);

        fs::create_dir(out)?;
        self.write_weights(&architecture, head, File::create(out.join(WEIGHTS_FILE))?)?;
        self.small_files.iter().try_for_each(|(name, bytes)| fs::write(out.join(name), bytes))?;
        Ok(fs::write(out.join(CONFIG_FILE), pretty(config))?)
    }

    fn write_weights(
        &self,
        architecture: &Architecture,
        head: &[f32],
        mut file: File,
    ) -> Result<(), TrainingError> {
        let trunk = architecture.tensors().into_iter().filter(|spec| spec.name != SCORE);
        let trunk = trunk.map(|spec| self.tensors.get(&spec.name, &spec.shape));
        let mut trunk = trunk.collect::<Result<Vec<_>, _>>()?;
        // The format allows no padding, so only the order can keep every tensor aligned.
        trunk.sort_by_key(|tensor| tensor.dtype != Dtype::F32);
        let listed = trunk.iter().map(|it| (&*it.name, it.dtype, &*it.shape));
        let score = (SCORE, Dtype::F32, &[1, head.len()][..]);
        file.write_all(&safetensors_header([score].into_iter().chain(listed)))?;
        file.write_all(&Vec::from_iter(head.iter().flat_map(|weight| weight.to_le_bytes())))?;
        let mut buffer = vec![0; PIECE_BYTES];
        for tensor in trunk {
            for start in (0..tensor.bytes).step_by(PIECE_BYTES) {
                let piece = &mut buffer[..PIECE_BYTES.min(tensor.bytes - start)];
                tensor.read_at(start, piece)?;
                file.write_all(piece)?;
            }
        }
        Ok(())
    }
}

fn as_a_classifier(mut config: Json, padding: Option<u32>) -> Json {
    for stale in [Packing::UNROUNDED_KEY, "num_labels", "problem_type"] {
        config.shift_remove(stale);
    }
    // transformers scores no batch without this.
    if config.get("pad_token_id").is_none_or(Value::is_null) {
        config.insert("pad_token_id".to_owned(), json!(padding));
    }
    let settings = [
        ("architectures", json!(["ForSequenceClassification"])),
        ("id2label", json!({"0": "LABEL_0"})),
        ("label2id", json!({"LABEL_0": 0})),
        // In 16 bits, transformers would round scores so coarsely that close replies tie.
        ("dtype", json!("float32")),
        ("torch_dtype", json!("float32")),
    ];
    config.extend(settings.map(|(name, value)| (name.to_owned(), value)));
    config
}

fn pretty(json: Json) -> Vec<u8> {
    format!("{:#}\n", Value::from(json)).into()
}

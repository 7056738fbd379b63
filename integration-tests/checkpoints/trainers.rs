//! The same model as different trainers save it. `fixtures/layouts.py` holds these to transformers.

use std::{collections::BTreeMap, fs};

use safetensors::{Dtype, SafeTensors, tensor::TensorView};
use serde_json::json;

use super::{INDEX, Repository};
use crate::harness::{assert_in_order, files_under, read_json, set_in_config};

/// By name, each tensor's type, shape and bytes.
type Tensors = BTreeMap<String, (Dtype, Vec<usize>, Vec<u8>)>;

impl Repository {
    /// Leaves it without weight files.
    fn take_tensors(&self) -> Tensors {
        let mut tensors = Tensors::new();
        for file in files_under(&self.folder).iter().filter(|file| file.ends_with(".safetensors")) {
            let bytes = fs::read(self.path(file)).unwrap();
            for (name, view) in SafeTensors::deserialize(&bytes).unwrap().tensors() {
                tensors.insert(name, (view.dtype(), view.shape().to_vec(), view.data().to_vec()));
            }
        }
        self.remove(".safetensors");
        tensors
    }

    fn write_tensors(&self, file: &str, tensors: &Tensors) {
        let views = tensors.iter().map(|(name, (dtype, shape, data))| {
            (name, TensorView::new(*dtype, shape.clone(), data).unwrap())
        });
        self.write(file, safetensors::serialize(views, None).unwrap());
    }

    fn rename_tensors(&self, rename: impl Fn(&str) -> String) {
        let renamed = self.take_tensors().into_iter().map(|(name, tensor)| (rename(&name), tensor));
        self.write_tensors("model.safetensors", &renamed.collect());
    }

    fn artifact_config(&self) -> serde_json::Value {
        read_json(self.scratch.path("out/config.json"))
    }
}

#[tokio::test]
async fn a_model_is_known_by_its_type_whatever_its_class_is_called() {
    for (name, saved_as, class) in [
        ("tiny-llama", json!(["FSDPLlamaForCausalLM"]), "LlamaForCausalLM"),
        ("tiny-qwen3", json!(null), "Qwen3ForCausalLM"),
        ("llama-reward", json!(["OptimizedModule"]), "LlamaForSequenceClassification"),
        ("tiny-reward", json!([]), "GPT2ForSequenceClassification"),
    ] {
        let repository = Repository::of(name).await;
        set_in_config(&repository.folder, "architectures", saved_as);
        repository.gives_weights_of(name).await;
        assert_eq!(repository.artifact_config()["architectures"], json!([class]));
    }
}

#[tokio::test]
async fn experts_in_two_stacks_give_the_weights_that_they_give_apart() {
    let repository = Repository::of("tiny-mixtral").await;
    let mut tensors = repository.take_tensors();
    for layer in 0..2 {
        let experts = format!("model.layers.{layer}.block_sparse_moe.experts");
        for (stack, parts) in [("gate_up_proj", &["w1", "w3"][..]), ("down_proj", &["w2"])] {
            let mut data = Vec::new();
            for expert in 0..4 {
                for part in parts {
                    let name = format!("{experts}.{expert}.{part}.weight");
                    data.extend(tensors.remove(&name).unwrap().2);
                }
            }
            let shape = vec![4, 32 * parts.len(), 32];
            tensors.insert(format!("{experts}.{stack}"), (Dtype::BF16, shape, data));
        }
    }
    repository.write_tensors("model.safetensors", &tensors);
    repository.rename_tensors(|name| name.replace("block_sparse_moe", "mlp"));
    let log = repository.gives_weights_of("tiny-mixtral").await;
    assert!(!log.contains("leaving out"), "{log}");

    set_in_config(&repository.folder, "intermediate_size", json!(16));
    fs::remove_dir_all(repository.scratch.path("out")).unwrap();
    assert_in_order(&repository.refusal().await, &["gate_up_proj has the shape [4, 64, 32]"]);
}

#[tokio::test]
async fn names_may_have_the_trunks_prefix_twice_or_not_at_all() {
    let twice = Repository::of("tiny-mistral").await;
    twice.rename_tensors(|name| format!("model.{name}"));
    twice.gives_weights_of("tiny-mistral").await;

    let without = Repository::of("tiny-mistral").await;
    without.rename_tensors(|name| name.trim_start_matches("model.").to_owned());
    // The head differs from the embeddings, so it is kept whatever the config says.
    set_in_config(&without.folder, "tie_word_embeddings", json!(true));
    without.gives_weights_of("tiny-mistral").await;
}

#[tokio::test]
async fn doubles_give_the_weights_of_the_singles_that_they_round_to() {
    let repository = Repository::of("odd-llama").await;
    let mut tensors = repository.take_tensors();
    for (dtype, _, data) in tensors.values_mut() {
        let widen = |single: &[u8; 4]| f64::from(f32::from_le_bytes(*single)).to_le_bytes();
        (*dtype, *data) = (Dtype::F64, data.as_chunks().0.iter().flat_map(widen).collect());
    }
    repository.write_tensors("model.safetensors", &tensors);
    repository.gives_weights_of("odd-llama").await;
}

#[tokio::test]
async fn of_a_tensor_in_two_indexed_shards_the_later_counts() {
    const NORM: &str = "model.norm.weight";
    let repository = Repository::of("tiny-llama").await;
    let mut tensors = repository.take_tensors();
    repository.write_tensors("b.safetensors", &[(NORM.to_owned(), tensors[NORM].clone())].into());
    tensors.get_mut(NORM).unwrap().2.fill(0);
    repository.write_tensors("a.safetensors", &tensors);
    let index = json!({"weight_map": {NORM: "b.safetensors", "the rest": "a.safetensors"}});
    repository.write(INDEX, index.to_string());
    repository.gives_weights_of("tiny-llama").await;
}

#[tokio::test]
async fn a_weight_file_that_the_config_names_is_the_one_that_is_read() {
    let repository = Repository::of("tiny-llama").await;
    repository.write_tensors("ema.safetensors", &repository.take_tensors());
    repository.write("model.safetensors", "not to be read");
    set_in_config(&repository.folder, "transformers_weights", json!("../model/ema.safetensors"));
    assert_in_order(&repository.refusal().await, &["sets transformers_weights to"]);

    set_in_config(&repository.folder, "transformers_weights", json!("ema.safetensors"));
    repository.gives_weights_of("tiny-llama").await;
    assert!(repository.artifact_config().get("transformers_weights").is_none());
}

#[tokio::test]
async fn a_trainers_checkpoint_keeps_its_chat_template_and_none_of_its_state() {
    const TEMPLATE: &str = "{% for turn in messages %}{{ turn.content }}</s>{% endfor %}";
    let repository = Repository::of("llama-reward").await;
    repository.write("chat_template.jinja", TEMPLATE);
    let state = ["optimizer.pt", "rng_state.pth", "trainer_state.json", "training_args.bin"];
    state.iter().for_each(|file| repository.write(file, "not to be read"));
    repository.gives_weights_of("llama-reward").await;
    let artifact = repository.scratch.path("out");
    assert_eq!(fs::read_to_string(format!("{artifact}/chat_template.jinja")).unwrap(), TEMPLATE);
    assert!(!files_under(artifact).iter().any(|file| state.contains(&file.as_str())));
}

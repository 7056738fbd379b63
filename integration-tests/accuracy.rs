//! The engine against transformers, on the committed checkpoints.

use std::{fs, path::Path};

use safetensors::SafeTensors;
use serde::Deserialize;
use serde_json::Value;
use tiltyard_domain::{artifact::Role, prompt::Text};
use tiltyard_engine::{Classifier, Model, RewardModel};
use tiltyard_kernels::{Cpu, Float, Rows};

use crate::harness::{Scratch, fixture};

/// What transformers computed in float32, and from which inputs.
pub(crate) struct Expected(Vec<u8>);

impl Expected {
    pub(crate) fn read(path: &str) -> Self {
        Self(fs::read(path).unwrap())
    }

    pub(crate) fn of_fixtures() -> Self {
        Self::read(&fixture("expected.safetensors"))
    }

    pub(crate) fn input(&self, name: &str) -> Value {
        let (_, header) = SafeTensors::read_metadata(&self.0).unwrap();
        serde_json::from_str::<Value>(&header.metadata().as_ref().unwrap()["inputs"]).unwrap()[name]
            .take()
    }

    pub(crate) fn rows(&self, name: &str) -> Rows {
        let tensor = SafeTensors::deserialize(&self.0).unwrap().tensor(name).unwrap();
        Rows::new(*tensor.shape().last().unwrap(), Float::F32.decode(tensor.data()))
    }

    pub(crate) fn tokens(&self, name: &str) -> Vec<u32> {
        self.rows(name).row(0).iter().map(|word| word.to_bits()).collect()
    }

    /// The largest difference between these scores and those of the engine.
    pub(crate) fn reward_error(&self, name: &str, artifact: &str, cpu: Cpu) -> f32 {
        let (context, candidates) = (self.input("context"), self.input("candidates"));
        let candidates: Vec<_> =
            candidates.as_array().unwrap().iter().map(|text| text.as_str().unwrap()).collect();
        let model = RewardModel::load(Path::new(artifact), cpu).unwrap();
        let scores = score(&model, context.as_str().unwrap(), &candidates);
        for (candidate, together) in candidates.iter().zip(&scores) {
            let alone = score(&model, context.as_str().unwrap(), &[candidate]);
            assert_eq!(alone, [*together], "the score of {candidate:?} depends on its batch");
        }
        largest_difference(&[scores], &self.rows(name))
    }

    /// The same for a classifier's logits of the pairs.
    pub(crate) fn pairs_error(&self, name: &str, classifier: &Classifier) -> f32 {
        let pairs = self.input("pairs");
        let logits = classifier.classify_pairs(&Vec::deserialize(&pairs).unwrap()).unwrap();
        largest_difference(&logits, &self.rows(name))
    }
}

pub(crate) fn score(model: &RewardModel, context: &str, candidates: &[&str]) -> Vec<f32> {
    score_text(model, &Text::markup(context), candidates)
}

pub(crate) fn score_text(model: &RewardModel, context: &Text, candidates: &[&str]) -> Vec<f32> {
    let mut ranking = model.begin(context, candidates).unwrap();
    std::iter::repeat_with(|| ranking.advance()).flatten().next().unwrap()
}

pub(crate) fn largest_difference(ours: &[impl AsRef<[f32]>], theirs: &Rows) -> f32 {
    assert!(ours.iter().map(|row| row.as_ref().len()).eq(theirs.iter().map(<[f32]>::len)));
    let pairs = ours.iter().flat_map(AsRef::as_ref).zip(theirs.iter().flatten());
    pairs.map(|(ours, theirs)| (ours - theirs).abs()).max_by(f32::total_cmp).unwrap()
}

pub(crate) fn log_softmax(logits: &[f32]) -> Vec<f64> {
    let normalizer = logits.iter().map(|&logit| f64::from(logit).exp()).sum::<f64>().ln();
    logits.iter().map(|&logit| f64::from(logit) - normalizer).collect()
}

/// In nats.
pub(crate) fn mean_kl(reference: &Rows, ours: &Rows) -> f64 {
    assert_eq!((reference.count(), reference.width()), (ours.count(), ours.width()));
    let kl = |(p, q)| {
        log_softmax(p).iter().zip(log_softmax(q)).map(|(p, q)| p.exp() * (p - q)).sum::<f64>()
    };
    reference.iter().zip(ours.iter()).map(kl).sum::<f64>() / ours.count() as f64
}

pub(crate) fn load(artifact: &str, cpu: Cpu) -> Model {
    Model::load(Path::new(artifact), Role::Generator, cpu).unwrap()
}

#[tokio::test]
async fn tokens_and_logits_agree_with_transformers_on_every_instruction_set() {
    let (scratch, expected) = (Scratch::new(), Expected::of_fixtures());
    for name in ["tiny-llama", "tiny-mistral", "odd-llama"] {
        let artifact = scratch.quantize(&fixture(name), &[]).await;
        for cpu in Cpu::available() {
            let (model, tokens) =
                (load(&artifact, cpu), expected.tokens(&format!("{name}.tokens")));
            assert_eq!(
                model.tokenizer.encode(expected.input("prompt").as_str().unwrap()).unwrap(),
                tokens
            );
            let kl = mean_kl(&expected.rows(&format!("{name}.logits")), &model.logits(&tokens));
            assert!(kl < 0.002, "{name} on {cpu}: {kl} nats");
        }
    }
}

#[tokio::test]
async fn unrounded_weights_give_transformers_logits_on_every_instruction_set() {
    let (scratch, expected) = (Scratch::new(), Expected::of_fixtures());
    for name in ["tiny-llama", "tiny-mistral", "odd-llama"] {
        let artifact = scratch.quantize(&fixture(name), &["--scheme", "none"]).await;
        for cpu in Cpu::available() {
            let logits = load(&artifact, cpu).logits(&expected.tokens(&format!("{name}.tokens")));
            let error = largest_difference(
                &Vec::from_iter(logits.iter()),
                &expected.rows(&format!("{name}.logits")),
            );
            assert!(error < 1e-3, "{name} on {cpu}: off by {error}");
        }
    }
}

#[tokio::test]
async fn reward_scores_agree_with_transformers_with_one_label_or_two() {
    let (scratch, expected) = (Scratch::new(), Expected::of_fixtures());
    for name in ["tiny-reward", "one-label-reward"] {
        let artifact = scratch.quantize(&fixture(name), &[]).await;
        for cpu in Cpu::available() {
            let error = expected.reward_error(&format!("{name}.scores"), &artifact, cpu);
            assert!(error < 0.03, "{name} on {cpu}: off by {error}");
        }
    }
}

/// The pad token is the end token here, as it is in most reward models made from GPT-2.
#[tokio::test]
async fn the_score_is_that_of_the_last_token_which_is_not_padding() {
    let (scratch, expected) = (Scratch::new(), Expected::of_fixtures());
    let artifact = scratch.quantize(&fixture("tiny-reward"), &[]).await;
    let model = RewardModel::load(Path::new(&artifact), Cpu::best()).unwrap();
    let context = String::deserialize(expected.input("context")).unwrap();
    let endings = Vec::<String>::deserialize(expected.input("candidates")).unwrap();
    let scores =
        endings.iter().map(|ending| score(&model, &format!("{context}{ending}"), &[""])[0]);
    let error = largest_difference(
        &[Vec::from_iter(scores)],
        &expected.rows("tiny-reward.scores_as_markup"),
    );
    assert!(error < 0.03, "off by {error}");
}

#[tokio::test]
async fn a_begin_token_is_there_once_and_a_continuation_keeps_its_first_space() {
    let scratch = Scratch::new();
    let tokenizer =
        load(&scratch.quantize(&fixture("tiny-mistral"), &[]).await, Cpu::best()).tokenizer;
    for text in ["the clock", "<s>the clock"] {
        let tokens = tokenizer.encode(text).unwrap();
        assert!(tokens[0] == 1 && !tokens[1..].contains(&1), "{tokens:?}");
    }
    assert_eq!(tokenizer.continuation(&tokenizer.encode("the 字").unwrap()), " the 字");
}

//! Every key of a config that changes a result, and the published shapes of the releases.

use std::{collections::BTreeMap, fs, path::Path};

use serde::Deserialize;
use serde_json::{Value, json};
use tiltyard_domain::artifact::Role;
use tiltyard_engine::{Classifier, RewardModel, generate::Request};
use tiltyard_kernels::Cpu;

use crate::{
    accuracy::{load, score},
    caches::{alone, request},
    harness::{Platform, Scratch, fixture, succeed, tool},
};

/// More than one pass of the engine, and than any window.
const PROMPT_TOKENS: usize = 150;
const ENDINGS: [&str; 3] = ["", " Yes.", " It is eleven minutes slow, and nobody minds."];

/// What transformers is to be asked, and what the engine made of that.
type Trial = (Value, Vec<f64>);

/// The log-probabilities of a prompt's tokens, and of those that three candidates go on with.
fn generate(artifact: &str, english: &str) -> Trial {
    let model = load(artifact, Cpu::best());
    let prompt = &model.tokenizer.encode(english).unwrap()[..PROMPT_TOKENS];
    let output = alone(&model, Request { score_prompt: true, ..request(prompt, 10) });
    let texts =
        Vec::from_iter(output.replies.iter().map(|it| [&output.prompt[..], &it.tokens].concat()));
    let tokens = texts
        .iter()
        .map(|text| Vec::from_iter([prompt[0]].into_iter().chain(text.iter().map(|it| it.token))));
    let job = json!({"tokens": Vec::from_iter(tokens), "prompt_tokens": PROMPT_TOKENS});
    (job, texts.iter().flatten().map(|scored| scored.logprob.into()).collect())
}

/// A decoder reads its candidates' common start once, and an encoder reads pairs.
fn rank(artifact: &str, english: &str, is_encoder: bool) -> Trial {
    let (folder, cpu) = (Path::new(artifact), Cpu::best());
    let (texts, scores) = if is_encoder {
        let pairs = ENDINGS.map(|ending| (ending, &english[..4 * ending.len() + 9]));
        let logits = Classifier::load(folder, cpu).unwrap().classify_pairs(&pairs).unwrap();
        (json!(pairs), Vec::from_iter(logits.iter().map(|row| row[row.len() - 1])))
    } else {
        let model = RewardModel::load(folder, cpu).unwrap();
        let start =
            model.tokenizer().decode(&model.tokenizer().encode(english).unwrap()[..PROMPT_TOKENS]);
        (json!(ENDINGS.map(|ending| format!("{start}{ending}"))), score(&model, &start, &ENDINGS))
    };
    (json!({"texts": texts}), scores.into_iter().map(f64::from).collect())
}

fn flatten(value: &Value) -> Vec<f64> {
    value
        .as_array()
        .map_or_else(|| vec![value.as_f64().unwrap()], |all| all.iter().flat_map(flatten).collect())
}

#[tokio::test]
#[ignore = "make interop"]
async fn every_key_agrees_with_transformers_on_the_checkpoint_and_on_its_artifact() {
    let (scratch, script) = (Scratch::new(), fixture("variations.py"));
    let english = fs::read_to_string(fixture("english.txt")).unwrap();
    let printed = succeed(tool("python").args([&script, "write", &scratch.path("all")])).await;
    let (mut jobs, mut trials) = (Vec::new(), Vec::new());
    for (folder, about) in serde_json::from_str::<Vec<(String, String)>>(&printed).unwrap() {
        let artifact = scratch.quantize(&folder, &["--scheme", "none"]).await;
        let (mut job, ours) =
            match tiltyard_store::read_manifest(Path::new(&artifact)).unwrap().role {
                Role::Generator => generate(&artifact, &english),
                Role::Reward => rank(&artifact, &english, about.contains("bert")),
            };
        for (kind, model) in [("checkpoint", folder), ("artifact", artifact)] {
            job["model"] = model.into();
            jobs.push(job.clone());
            trials.push((format!("the {kind} of {about}"), ours.clone()));
        }
    }
    fs::write(scratch.path("jobs.json"), json!(jobs).to_string()).unwrap();
    let printed =
        succeed(tool("python").args([&script, "score", &scratch.path("jobs.json")])).await;
    let results = Vec::<Value>::deserialize(printed.parse::<Value>().unwrap()).unwrap();
    assert!(results.len() == trials.len() && trials.len() > 200);

    let mut wrong = Vec::new();
    for ((about, ours), theirs) in trials.into_iter().zip(results.iter().map(flatten)) {
        assert_eq!(ours.len(), theirs.len(), "{about}");
        let errors = ours.iter().zip(theirs).map(|(ours, theirs)| (ours - theirs).abs());
        let error = errors.max_by(f64::total_cmp).unwrap();
        wrong
            .extend((error.is_nan() || error > 2e-3).then(|| format!("{about} is off by {error}")));
    }
    println!("{} configs agree with transformers", results.len() / 2);
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test]
#[ignore = "make interop"]
async fn the_shape_of_each_main_release_passes_a_dry_run_with_the_parameters_that_transformers_counts()
 {
    let limits = [("TILTYARD_MAX_MODEL_SIZE", "1TB"), ("TILTYARD_MEMORY_BUDGET", "2TB")];
    let platform = Platform::start(&limits).await;
    let printed =
        succeed(tool("python").args([fixture("releases.py"), platform.scratch.path("all")])).await;
    let releases: BTreeMap<String, u64> = serde_json::from_str(&printed).unwrap();
    assert!(releases.len() > 30);
    for (folder, parameters) in releases {
        let (generator, reward) = (fixture("tiny-llama"), format!("reward_repo={folder}"));
        let (role, spec) = match folder.to_lowercase().rsplit('/').next().unwrap().contains("bert")
        {
            true => ("reward", vec![&*generator, "--set", &reward]),
            false => ("model", vec![&*folder]),
        };
        let report =
            platform.json(&[&["submit", "--dry-run"], &spec[..]].concat()).await["dry_run"].take();
        assert_eq!(report[role]["parameters"], parameters, "{folder}");
        assert!(!report["warnings"].to_string().contains("does not use"), "{report}");
    }
}

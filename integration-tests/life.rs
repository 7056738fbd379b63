//! A submission's life, through the command line.

use std::{fs, process::Stdio};

use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::harness::{Platform, Running, Scratch, assert_in_order, edit, files_under, fixture};

/// Every field of a Chaiverse submission page.
const MEASURED: &str = "submission_id developer_uid best_of display_name formatter generation_params \
    is_internal_developer language_model max_input_tokens max_output_tokens model_architecture model_eval_status \
    model_group model_name model_num_parameters model_repo model_size ranking_group reward_formatter reward_repo \
    safety_score status stay_in_character submission_type timestamp us_pacific_date num_battles num_wins";
const UNMEASURED: &str = "alignment_samples celo_rating propriety_score \
    propriety_total_count win_ratio";

const LOG: &[&str] = &[
    "Running pipeline stage MKMLizer\n",
    "Starting job with name tiny-llama-v1-mkmlizer\n",
    "  [job] quantized model in ",
    "  [job] cp model_cache/flywheel_model.0.safetensors ",
    "  [job] cp model_cache/manifest.json ",
    "  [job] cp reward_cache/reward.safetensors ",
    "Pipeline stage MKMLizer completed in ",
    "Pipeline stage MKMLKubeTemplater completed in ",
    "Creating inference service tiny-llama-v1\n",
    "Inference service tiny-llama-v1 ready after ",
    "Received healthy response to inference request in ",
    "5 requests\n0 failed requests\n5th percentile: ",
    "99th percentile: ",
    "mean time: ",
    "Pipeline stage StressChecker completed in ",
    "Pipeline stage DaemonicSafetyScorer completed in ",
    "Pipeline stage DaemonicModelEvalScorer completed in ",
    "tiny-llama_v1 status is now inactive due to deactivate requested by admin (a rest)\n",
    "tiny-llama_v1 status is now deployed due to DeploymentManager action\n",
    "admin requested tearing down of tiny-llama_v1\n",
    "Checking if service tiny-llama-v1 is running\nTearing down inference service tiny-llama-v1\nToredown service tiny-llama-v1\n",
    "Running pipeline stage MKMLModelDeleter\n",
    "Deleting key tiny-llama-v1/config.json from bucket guanaco-mkml-models\n",
    "Deleting key tiny-llama-v1_reward/reward.safetensors from bucket guanaco-reward-models\n",
    "tiny-llama_v1 status is now torndown due to DeploymentManager action\n",
];

#[tokio::test]
async fn a_model_goes_from_submission_to_torndown() {
    let platform = Platform::start(&[]).await;
    let spec = platform.scratch.path("spec.toml");
    platform.scratch.copy_of("tiny-reward", "judge");
    let text = format!(
        "model_repo = '{}'\nreward_repo = './judge'\n[generation_params]\nbest_of = 3\n",
        fixture("tiny-llama")
    );
    fs::write(&spec, text).unwrap();
    let id = "tiny-llama_v1";
    assert_eq!(platform.json(&["submit", &spec, "--wait"]).await["status"], "deployed");

    let record = platform.at_rest(id).await;
    MEASURED.split(' ').for_each(|field| assert!(!record[field].is_null(), "{field} is not set"));
    UNMEASURED
        .split(' ')
        .for_each(|field| assert_eq!(record.get(field), Some(&Value::Null), "{field}"));
    assert_eq!(record["ineligible_reason"], "max_output_tokens!=64");
    assert_eq!(
        (&record["model_num_parameters"], &record["model_eval_status"]),
        (&json!(98_624), &json!("success"))
    );
    assert!(
        record["repetition"].is_f64() && record["stress_check"]["percentiles"]["99"].is_f64(),
        "{record}"
    );
    assert_in_order(
        &platform.text(&["status", id]).await,
        &["status: deployed\n", "quantization_error: 0.00"],
    );

    let chat = ["chat", id, "--message", "Hello", "--seed", "7"];
    let reply = platform.json(&chat).await;
    assert!(
        reply["model_input"].as_str().unwrap().ends_with("<START>\nYou: Hello\nBot:")
            && reply["reward_input"].is_string()
    );
    assert_eq!(reply["candidates"].as_array().unwrap().len(), 3);

    let stored = files_under(platform.data("store"));
    assert_eq!(
        platform.json(&["deactivate", id, "--wait", "--reason", "a rest"]).await["status"],
        "inactive"
    );
    assert_eq!(
        (platform.pids("tiltyard-predictor"), files_under(platform.data("store"))),
        (vec![], stored)
    );
    assert_in_order(&platform.error(&chat).await, &["is inactive", "redeploy"]);
    platform.json(&["redeploy", id, "--wait"]).await;
    assert_eq!(platform.json(&chat).await, reply);
    assert_eq!(
        platform.json(&["evaluate", id, "--wait"]).await["repetition"],
        record["repetition"]
    );

    for _ in 0..2 {
        assert_eq!(platform.json(&["teardown", id, "--wait"]).await["status"], "torndown");
    }
    assert_eq!((platform.pids("tiltyard-predictor"), platform.leftovers()), (vec![], vec![]));
    assert_in_order(&platform.error(&["redeploy", id]).await, &["torndown", "resubmit"]);
    assert_in_order(&platform.log_up_to(id, "status is now torndown").await, LOG);
    assert_in_order(&platform.text(&["logs", id, "-f"]).await, LOG);
    assert_eq!(
        platform.story(id).await,
        "accepted claimed pinned quantized claimed service_ready claimed stress_passed claimed scored \
         deactivate_requested claimed service_stopped redeploy_requested claimed service_ready claimed stress_passed \
         evaluate_requested claimed scored teardown_requested claimed deleted"
    );
}

#[tokio::test]
async fn after_a_restart_every_record_is_the_same_and_deployed_models_answer() {
    let mut platform = Platform::start(&[]).await;
    let deployed = platform.submit(&[&fixture("tiny-mistral")]).await;
    let inactive = platform.submit(&[&fixture("odd-llama"), "--wait"]).await;
    let failed = platform.submit(&["/no/such/model"]).await;
    platform.json(&["deactivate", &inactive, "--wait"]).await;
    let snapshot = async |platform: &Platform| {
        let mut all = Vec::new();
        for id in [&deployed, &inactive, &failed] {
            all.extend([platform.at_rest(id).await, platform.json(&["history", id]).await]);
        }
        all.extend([
            platform.json(&["list"]).await,
            platform.json(&["chat", &deployed, "-m", "Hi", "--seed", "1"]).await,
        ]);
        all
    };
    let before = snapshot(&platform).await;
    assert_eq!(
        [0, 2, 4].map(|at| before[at]["status"].as_str().unwrap()),
        ["deployed", "inactive", "failed"]
    );
    platform.stop(Signal::INT).await;

    // Only the facts and the artifacts are kept: no consumer, log line, reservation or service folder.
    let streams = platform.data("nats/store/jetstream/PLATFORM/streams");
    for folder in ["FACTS/obs", "LOGS", "REQUESTS", "INTAKE"] {
        fs::remove_dir_all(format!("{streams}/{folder}")).unwrap();
    }
    fs::remove_file(platform.data("nats/store/ends.json")).unwrap();
    fs::remove_dir_all(platform.data("services")).unwrap();
    platform.start_again(&[]).await;
    assert_eq!(snapshot(&platform).await, before);
    assert_eq!(platform.pids("tiltyard-predictor").len(), 1);
}

#[tokio::test]
async fn a_model_whose_artifact_rotted_while_the_platform_was_down_fails_and_says_why() {
    let mut platform = Platform::start(&[]).await;
    let id = platform.submit(&[&fixture("tiny-llama")]).await;
    // Scoring that went on after the start would come upon the damage before the chat does.
    platform.at_rest(&id).await;
    platform.stop(Signal::TERM).await;
    edit(platform.data("store/guanaco-mkml-models/tiny-llama-v1/config.json"), |bytes| {
        bytes.push(b' ')
    });
    platform.start_again(&[]).await;
    assert_in_order(&platform.error(&["chat", &id, "-m", "Hi"]).await, &["config.json"]);
    let record = platform.at_rest(&id).await;
    assert_eq!(
        (&record["status"], &record["failure"]["stage"]),
        (&json!("failed"), &json!("ISVCDeployer"))
    );
    assert_in_order(
        record["failure"]["message"].as_str().unwrap(),
        &["config.json", "the manifest says", "Resubmit"],
    );
}

#[tokio::test]
async fn a_teardown_does_not_report_success_from_the_wrong_store() {
    let mut platform = Platform::start(&[]).await;
    let id = platform.submit(&[&fixture("tiny-llama"), "--wait"]).await;
    platform.json(&["deactivate", &id, "--wait"]).await;
    platform.stop(Signal::TERM).await;
    let s3 = [
        ("TILTYARD_S3_ENDPOINT", "http://127.0.0.1:1"),
        ("AWS_ACCESS_KEY_ID", "a"),
        ("AWS_SECRET_ACCESS_KEY", "b"),
    ];
    platform.start_again(&s3).await;
    assert_in_order(
        &platform.error(&["teardown", &id, "--wait"]).await,
        &["is in the directory store", "TILTYARD_S3_ENDPOINT"],
    );

    platform.stop(Signal::TERM).await;
    platform.start_again(&[]).await;
    platform.json(&["teardown", &id, "--wait"]).await;
    assert_eq!(platform.leftovers(), Vec::<String>::new());
}

#[tokio::test]
async fn a_resubmission_has_its_own_id_log_and_artifacts() {
    let platform = Platform::start(&[]).await;
    let first = platform
        .submit(&[&fixture("tiny-llama"), "--developer", "ada", "--set", "temperature=0.5"])
        .await;
    let changes = ["--set", "generation_params.best_of=2", "--set", "quantization=int4", "--wait"];
    let second = platform.json(&[&["resubmit", &first], &changes[..]].concat()).await;
    let params = &second["generation_params"];
    assert_eq!(
        json!([
            second["submission_id"],
            second["developer_uid"],
            params["best_of"],
            params["temperature"]
        ]),
        json!(["tiny-llama_v2", "ada", 2, 0.5])
    );
    assert!(second["quantization_error"].as_f64().unwrap() > 0.05);
    assert!(
        platform
            .error(&["resubmit", &first, "--set", "best=2"])
            .await
            .contains("no field \"best\"")
    );

    platform.json(&["teardown", &first, "--wait"]).await;
    assert!(!platform.text(&["logs", &first]).await.replace('_', "-").contains("tiny-llama-v2"));
    assert!(!platform.text(&["logs", "tiny-llama_v2"]).await.contains("tiny-llama-v1"));
    assert_in_order(
        &platform.text(&["list"]).await,
        &["tiny-llama_v1", "torndown", "tiny-llama_v2", "deployed"],
    );

    // Without --message, each line is a turn of one conversation.
    let mut chat = platform
        .command(&["chat", "tiny-llama_v2", "--json"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    chat.stdin.take().unwrap().write_all(b"one\ntwo\n").await.unwrap();
    let replies = String::from_utf8(chat.wait_with_output().await.unwrap().stdout).unwrap();
    assert_in_order(replies.lines().nth(1).unwrap(), &["You: one", "Bot: ", "You: two"]);
}

#[tokio::test]
async fn watch_shows_the_present_and_then_every_change() {
    let platform = Platform::start(&[]).await;
    platform.at_rest(&platform.submit(&["/no/such/model"]).await).await;
    let mut watch = Running::start(&mut platform.command(&["watch"]));
    assert!(watch.line().await.unwrap().ends_with("  model_v1  failed"));
    platform.submit(&[&fixture("tiny-llama")]).await;
    for state in [
        "pending (quantize)",
        "pending (deploy)",
        "pending (stress_check)",
        "deployed (score)",
        "deployed",
    ] {
        assert_eq!(
            watch.line().await.unwrap().split_once("  ").unwrap().1,
            format!("tiny-llama_v1  {state}")
        );
    }
}

#[tokio::test]
async fn the_demo_is_a_whole_comparison_and_leaves_nothing() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("tmp")).unwrap();
    // The S3 store of a lasting platform is not the demo's to use.
    let variables =
        [("TMPDIR", &*scratch.path("tmp")), ("TILTYARD_S3_ENDPOINT", "http://127.0.0.1:1")];
    let cli = Platform::cli(&scratch).await.with(&variables);
    let found = cli
        .json(&["demo", "--model", &fixture("tiny-llama"), "--reward", &fixture("tiny-reward")])
        .await;
    assert_eq!(
        json!([found["status"], found["judge"], found["chats"], found["replies"]]),
        json!(["finished", "persona", 4, 12])
    );
    assert_in_order(
        &cli.error(&["demo", "--model", "/no/such/model"]).await,
        &["error: ", "there is no folder"],
    );
    assert_eq!(files_under(scratch.path("")), Vec::<String>::new());
}

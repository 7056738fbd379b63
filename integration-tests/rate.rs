//! `tiltyard rate`, with no platform running.

use std::fs;

use serde_json::json;

use crate::harness::{Cli, Scratch, assert_in_order, repository};

#[tokio::test]
async fn the_example_file_is_rated_best_first_around_a_stated_anchor() {
    let (cli, votes) = (Cli::default(), repository("examples/votes.csv"));
    let text = cli.text(&["rate", &votes]).await;
    assert_in_order(&text, &["large", "medium", "small", "24 votes", "mean is 1000"]);

    let rows = cli.json(&["rate", &votes, "--anchor", "small=1114"]).await;
    assert_eq!(
        json!([rows[2]["model"], rows[2]["rating"], rows[2]["low"], rows[2]["battles"]]),
        json!(["small", 1114.0, 1114.0, 16])
    );
    let [low, rating, high] = ["low", "rating", "high"].map(|key| rows[0][key].as_f64().unwrap());
    assert!(low < rating && rating < high && rating > 1114.0, "{rows}");
    assert_eq!(json!([rows[0]["anchor"], rows[2]["anchor"]]), json!([false, true]));
    let text = cli.text(&["rate", &votes, "--anchor", "small=1114"]).await;
    assert_in_order(&text, &["small", "1114", "anchor", "16", "Anchor: small is 1114"]);
    assert!(cli.error(&["rate", &votes, "--anchor", "tiny"]).await.contains("none of the votes"));
}

#[tokio::test]
async fn a_file_of_lmsys_is_rated_and_what_is_left_out_is_said() {
    let (cli, scratch) = (Cli::default(), Scratch::new());
    let file = scratch.path("train.csv");
    let votes = "id,model_a,model_b,prompt,winner_model_a,winner_model_b,winner_tie\n\
                 1,a,b,\"Hi,\nyou\",1,0,0\n2,b,a,Hi,0,1,0\n3,b,c,Hi,1,0,0\n4,c,b,Hi,0,1,0\n\
                 5,c,c,Hi,0,0,1\n";
    fs::write(&file, votes).unwrap();
    let output = cli.output(&["rate", &file]).await;
    let [said, warned] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert_in_order(&said, &["\na ", "\nb ", "1000", "672 to 1328", "\nc ", "4 votes"]);
    assert_in_order(&warned, &["one model on both sides", "line 7"]);

    fs::write(&file, votes.replace("3,b,c,Hi", "3,b,c,\"Hi")).unwrap();
    assert_in_order(&cli.error(&["rate", &file]).await, &["train.csv", "line 5", "never closed"]);
}

#[tokio::test]
async fn unlinked_models_are_flagged_and_a_bad_row_is_named() {
    let (cli, scratch) = (Cli::default(), Scratch::new());
    let file = scratch.path("votes.csv");
    fs::write(&file, "left,right,winner\nw,x,left\ny,z,tie\n").unwrap();
    let output = cli.output(&["rate", &file]).await;
    assert!(String::from_utf8(output.stderr).unwrap().contains("2 groups"));
    assert!(String::from_utf8(output.stdout).unwrap().contains("GROUP"));

    fs::write(&file, "left,right,winner\nw,x,left\ny,z,both\n").unwrap();
    assert_in_order(&cli.error(&["rate", &file]).await, &["votes.csv", "line 3", "\"both\""]);
}

//! Against LLMFAO: 8,931 crowd votes on 59 models, and the Bradley-Terry table published with them
//! (Dmitry Ustalov, CC BY 4.0).

use std::fs;

use crate::harness::{Cli, given};

#[tokio::test]
#[ignore = "make interop"]
async fn ratings_of_real_crowd_votes_match_the_published_table() {
    let folder = given("TILTYARD_LLMFAO");
    let ours = Cli::default().json(&["rate", &format!("{folder}/crowd-comparisons.csv")]).await;
    let published = fs::read_to_string(format!("{folder}/published-bradley-terry.csv")).unwrap();
    let offset = |line: &str| {
        let cells: Vec<&str> = line.split(',').collect();
        let row = ours.as_array().unwrap().iter().find(|row| row["model"] == cells[0]).unwrap();
        assert_eq!(row["battles"].to_string(), cells[2], "{line}");
        row["rating"].as_f64().unwrap() - 400.0 * cells[1].parse::<f64>().unwrap().log10()
    };
    let mut offsets: Vec<f64> = published.lines().skip(1).map(offset).collect();
    offsets.sort_by(f64::total_cmp);
    assert_eq!(offsets.len(), 59);

    let worst = offsets[58] - offsets[0];
    println!("LLMFAO: every difference between two ratings is within {worst:.2} points");
    assert!(worst <= 2.0, "{worst}");
}

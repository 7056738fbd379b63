//! Settings under which scoring is brief and needs no network.

use std::{fs, path::Path, time::UNIX_EPOCH};

use tokio::sync::OnceCell;

use super::{Cli, fixture};

/// The judges are seeded noise, so their verdicts mean nothing.
pub(crate) async fn small() -> [(&'static str, &'static str); 5] {
    static JUDGES: OnceCell<[String; 2]> = OnceCell::const_new();
    let quantize = async || [artifact("tiny-roberta").await, artifact("tiny-bert").await];
    let [character, safety] = JUDGES.get_or_init(quantize).await;
    [
        ("TILTYARD_CHARACTER_JUDGE", character),
        ("TILTYARD_SAFETY_JUDGE", safety),
        ("TILTYARD_UNSAFE_LABELS", "LABEL_1"),
        ("TILTYARD_CONVERSATION_LIMIT", "2"),
        // The tests keep the machine busy, and each waits for its scores.
        ("TILTYARD_BACKGROUND_NICE", "0"),
    ]
}

/// Made once for each build, so that no test meets a mkmlizer that the scorer has started.
async fn artifact(name: &str) -> String {
    let built = fs::metadata(env!("CARGO_BIN_EXE_tiltyard-mkmlizer")).unwrap().modified().unwrap();
    let built = built.duration_since(UNIX_EPOCH).unwrap().as_secs();
    let shelf = format!("{}/judges-{built}", env!("CARGO_TARGET_TMPDIR"));
    let artifact = format!("{shelf}/{name}");
    if !Path::new(&artifact).exists() {
        fs::create_dir_all(&shelf).unwrap();
        let unplaced = tempfile::tempdir_in(shelf).unwrap();
        Cli::default()
            .text(&["quantize", &fixture(name), "--out", unplaced.path().to_str().unwrap()])
            .await;
        // Another run of the tests may have been quicker.
        fs::rename(&unplaced, &artifact).ok();
    }
    artifact
}

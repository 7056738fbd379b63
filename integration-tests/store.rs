//! What every store must do. The same suite runs against MinIO under `interop`.

use std::{fs, path::PathBuf};

use futures_util::{StreamExt, stream};
use tiltyard_domain::artifact::Location;
use tiltyard_store::{Store, StoreError};
use tokio_util::sync::CancellationToken;

use crate::harness::{Scratch, files_under};

pub(crate) const BUCKET: &str = "models";

pub(crate) fn at(folder: &str) -> Location {
    Location::new(BUCKET, folder).unwrap()
}

/// `begin_upload` leaves an unfinished upload under the given folder, as a killed worker would.
pub(crate) async fn conforms(store: &Store, begin_upload: impl AsyncFn(&str)) {
    let scratch = Scratch::new();
    let (source, copy) =
        (PathBuf::from(scratch.path("source")), PathBuf::from(scratch.path("copy")));
    let (ours, go_on) = (at("m-v1"), CancellationToken::new());

    // A bucket that does not exist is simply empty.
    assert_eq!(
        (store.list(&ours).await.unwrap().len(), store.abort_uploads(&ours).await.unwrap()),
        (0, 0)
    );
    store.delete(&ours, "file").await.unwrap();
    assert_eq!(
        [store.ensure_bucket(BUCKET).await.unwrap(), store.ensure_bucket(BUCKET).await.unwrap()],
        [true, false]
    );
    assert!(matches!(store.get(&ours, "file", &copy).await, Err(StoreError::Missing(_))));

    // Each replaces the last; the largest goes up in three parts.
    for bytes in [0, (33 << 20) + 7, 5] {
        let content: Vec<_> =
            (0..=250).collect::<Vec<u8>>().repeat(bytes / 251 + 1)[..bytes].to_vec();
        fs::write(&source, &content).unwrap();
        store.put(&ours, "file", &source, &go_on).await.unwrap();
        store.get(&ours, "file", &copy).await.unwrap();
        assert!(fs::read(&copy).unwrap() == content, "{bytes} bytes came back changed");
    }

    let cancelled = CancellationToken::new();
    cancelled.cancel();
    assert!(matches!(
        store.put(&ours, "never", &source, &cancelled).await,
        Err(StoreError::Cancelled)
    ));

    // Neighbours whose names start with ours; one has more keys than a page of a listing.
    let (long, reward) = (at("m-v10"), at("m-v1_reward"));
    let names: Vec<_> = (0..1010).map(|number| format!("{number:04}")).collect();
    stream::iter(&names)
        .for_each_concurrent(8, async |name| store.put(&long, name, &source, &go_on).await.unwrap())
        .await;
    store.put(&reward, "file", &source, &go_on).await.unwrap();
    begin_upload("m-v1").await;
    begin_upload("m-v1_reward").await;
    assert_eq!(store.list(&long).await.unwrap(), names);
    assert_eq!(store.list(&ours).await.unwrap(), ["file"]);

    for aborted in [1, 0] {
        assert_eq!(store.abort_uploads(&ours).await.unwrap(), aborted);
        store.delete(&ours, "file").await.unwrap();
        assert!(store.list(&ours).await.unwrap().is_empty());
    }
    assert_eq!(store.list(&reward).await.unwrap(), ["file"]);
    assert_eq!(store.abort_uploads(&reward).await.unwrap(), 1);
}

#[tokio::test]
async fn a_directory_conforms() {
    let scratch = Scratch::new();
    let begin_upload = async |folder: &str| {
        fs::write(scratch.path(&format!("{BUCKET}/{folder}/.upload-x")), "").unwrap()
    };
    conforms(&Store::directory(scratch.path("").into()), begin_upload).await;
    assert!(!fs::exists(scratch.path("models/m-v1")).unwrap());
    assert_eq!(files_under(scratch.path("models/m-v1_reward")), ["file"]);
}

/// Submissions that share an artifact may all be deleting it at once.
#[tokio::test]
async fn a_manifest_that_is_deleted_while_it_is_read_is_absent() {
    let scratch = Scratch::new();
    let store = Store::directory(scratch.path("").into());
    let location = at("shared");
    let manifest = store.folder(&location).unwrap().join("manifest.json");
    fs::create_dir_all(manifest.parent().unwrap()).unwrap();
    let comes_and_goes = tokio::task::spawn_blocking(move || {
        for _ in 0..20_000 {
            fs::write(&manifest, "").unwrap();
            fs::remove_file(&manifest).unwrap();
        }
    });
    while !comes_and_goes.is_finished() {
        assert!(store.manifest(&location).await.unwrap().is_none());
    }
    comes_and_goes.await.unwrap();
}

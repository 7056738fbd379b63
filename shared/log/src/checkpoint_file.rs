//! Checkpoints as files: a message after its SHA-256. Losing one costs only time.

use std::path::Path;

use prost::Message;
use sha2::{Digest, Sha256};
use tokio::fs;

pub(crate) async fn save(path: &Path, checkpoint: &impl Message) {
    let bytes = checkpoint.encode_to_vec();
    let write = async {
        // Services on one machine share the file. Should two write at once, the sum shows it.
        let unplaced = path.with_extension("new");
        fs::create_dir_all(path.parent().unwrap_or(path)).await?;
        fs::write(&unplaced, [&Sha256::digest(&bytes)[..], &bytes].concat()).await?;
        fs::rename(unplaced, path).await
    };
    if let Err(error) = write.await {
        tracing::warn!(%error, "cannot save a checkpoint, so the next start will be slower");
    }
}

/// `None` if it is absent or damaged.
pub(crate) async fn load<M: Message + Default>(path: &Path) -> Option<M> {
    let bytes = fs::read(path).await.ok()?;
    let (sum, rest) = bytes.split_first_chunk::<32>()?;
    M::decode(rest).ok().filter(|_| Sha256::digest(rest)[..] == sum[..])
}

//! What `up` keeps an eye on, beside its children's lives.

use std::{
    convert::Infallible,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use tiltyard_host::{DataDir, process::blocking};
use tiltyard_log::{KeptStreams, damage::StoreFiles};
use tokio::time::sleep;

use super::{child::Orders, logs};
use crate::output::note;

const INTERVAL: Duration = Duration::from_secs(1);

/// A server that has been refused a write stays broken, so it is started again once there is room.
pub(super) async fn watch_disk(
    data_dir: &DataDir,
    write_failed: &AtomicBool,
    nats: &Orders,
) -> Infallible {
    let mut was_full = false;
    loop {
        sleep(INTERVAL).await;
        let room = data_dir.check_room();
        match &room {
            Err(failure) if !was_full => {
                note(&format!("warning: {failure}; the platform then goes on by itself"))
            }
            Ok(()) if was_full => note("The disk has room again"),
            _ => {}
        }
        was_full = room.is_err();
        if !was_full && write_failed.swap(false, Ordering::Relaxed) {
            note("Restarting nats-server, which could not write to the disk");
            nats.restart.notify_one();
        }
        let data_dir = data_dir.clone();
        blocking(move || logs::rotate_all(&data_dir)).await;
    }
}

/// Keeps a note of where the streams end, by which a later start can tell that one has been cut off.
pub(super) async fn watch_ends(files: StoreFiles, streams: &KeptStreams) -> Infallible {
    let mut was_whole = true;
    loop {
        sleep(INTERVAL).await;
        // An outage of NATS is reported by its supervisor.
        let Ok(damage) = files.note_ends(streams).await else { continue };
        for damage in damage.iter().filter(|_| was_whole) {
            note(&format!("warning: {}", damage.with_remedy()));
        }
        was_whole = damage.is_empty();
    }
}

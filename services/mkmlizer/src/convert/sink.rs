//! Writes and sums a file on a thread of its own, while the next piece is being rounded.

use std::{
    fs::File,
    io::{self, Write},
    mem,
    path::Path,
    sync::mpsc::{self, Receiver, SyncSender},
    thread,
};

use sha2::{Digest, Sha256};
use tiltyard_domain::{artifact::ManifestFile, failure::Failure};

use crate::task::disk_failure;

const PIECES_WAITING_MAX: usize = 3;

pub(super) struct Sink {
    full: SyncSender<Vec<u8>>,
    spare: Receiver<Vec<u8>>,
}

impl Sink {
    /// Creates the file, and fills it with what `produce` pushes.
    pub(super) fn fill(
        folder: &Path,
        name: &str,
        produce: impl FnOnce(&Self) -> Result<(), Failure>,
    ) -> Result<ManifestFile, Failure> {
        let path = folder.join(name);
        let (full, pieces) = mpsc::sync_channel::<Vec<u8>>(PIECES_WAITING_MAX);
        let (written, spare) = mpsc::sync_channel(PIECES_WAITING_MAX);
        let write = || {
            let (mut file, mut sum, mut bytes) = (File::create(&path)?, Sha256::new(), 0);
            for piece in pieces {
                sum.update(&piece);
                file.write_all(&piece)?;
                bytes += piece.len() as u64;
                written.try_send(piece).ok();
            }
            io::Result::Ok(ManifestFile {
                name: name.to_owned(),
                bytes,
                sha256: hex::encode(sum.finalize()),
            })
        };
        thread::scope(|scope| {
            let writer = scope.spawn(write);
            let produced = produce(&Self { full, spare });
            let file = writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            // If the writer failed, that is why the producer stopped.
            let file = file.map_err(disk_failure(&path))?;
            produced.map(|()| file)
        })
    }

    /// Takes the piece, and leaves a used buffer in its place: fresh memory is slow to touch.
    pub(super) fn push(&self, piece: &mut Vec<u8>) -> Result<(), Failure> {
        let piece = mem::replace(piece, self.spare.try_recv().unwrap_or_default());
        self.full.send(piece).map_err(|_| Failure::cancelled())
    }
}

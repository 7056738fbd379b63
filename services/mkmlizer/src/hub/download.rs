//! Downloads one file, resuming what an earlier try left.

use std::{io, path::Path};

use reqwest::StatusCode;
use sha1::Sha1;
use sha2::{Digest, Sha256};
use tokio::{
    fs::{self, File},
    io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt, BufWriter},
};

use super::{Hub, HubError, RemoteFile, Snapshot, unavailable};
use crate::task::Meter;

const BUFFER_BYTES: usize = 1 << 20;
/// A connection that breaks after making progress is resumed this often within one attempt.
const RESUMES_MAX: usize = 5;

impl Hub {
    /// The file has its real name in `folder` only once it has been checked.
    pub(crate) async fn download(
        &self,
        snapshot: &Snapshot,
        file: &RemoteFile,
        folder: &Path,
        meter: &mut Meter<'_>,
    ) -> Result<(), HubError> {
        let (target, unfinished) =
            (folder.join(&file.path), folder.join(format!("{}.part", file.path)));
        let disk = |cause| HubError::Disk { path: unfinished.clone(), cause };
        if target.is_file() {
            meter.add(file.size as usize);
            return Ok(());
        }
        let mut part = Part::open(&unfinished, file).await.map_err(disk)?;
        meter.add(part.bytes as usize);

        for resumes in 0.. {
            let before = part.bytes;
            let result = self.fetch_rest(snapshot, &mut part, meter).await;
            part.writer.flush().await.map_err(disk)?;
            match result {
                Err(HubError::Unavailable(_)) if part.bytes > before && resumes < RESUMES_MAX => {}
                result => {
                    result?;
                    break;
                }
            }
        }
        if !part.is_intact() {
            fs::remove_file(&unfinished).await.map_err(disk)?;
            return Err(HubError::Corrupted(file.path.clone()));
        }
        fs::rename(&unfinished, target).await.map_err(disk)
    }

    async fn fetch_rest(
        &self,
        snapshot: &Snapshot,
        part: &mut Part<'_>,
        meter: &mut Meter<'_>,
    ) -> Result<(), HubError> {
        let Part { remote, path, .. } = *part;
        if part.bytes >= remote.size {
            return Ok(());
        }
        let disk = |cause| HubError::Disk { path: path.to_owned(), cause };
        let url = self.url(&[], &snapshot.repo, &["resolve", &snapshot.commit, &remote.path]);
        let range = (part.bytes > 0).then(|| format!("{}-", part.bytes));
        let mut response =
            self.get(url, range, &format!("{} of {}", remote.path, snapshot.repo)).await?;
        if part.bytes > 0 && response.status() != StatusCode::PARTIAL_CONTENT {
            // The server ignored the range and is sending the whole file.
            part.restart().await.map_err(disk)?;
        }
        while part.bytes <= remote.size
            && let Some(chunk) = response.chunk().await.map_err(unavailable)?
        {
            part.writer.write_all(&chunk).await.map_err(disk)?;
            part.count(&chunk);
            meter.add(chunk.len());
        }
        Ok(())
    }
}

/// A file that is being downloaded, with the sum of what it has so far.
struct Part<'a> {
    remote: &'a RemoteFile,
    path: &'a Path,
    writer: BufWriter<File>,
    bytes: u64,
    sum: Sum,
}

enum Sum {
    Lfs(Sha256),
    GitBlob(Sha1),
}

impl Sum {
    fn new(file: &RemoteFile) -> Self {
        match file.lfs {
            Some(_) => Self::Lfs(Sha256::new()),
            None => Self::GitBlob(Sha1::new_with_prefix(format!("blob {}\0", file.size))),
        }
    }
}

impl<'a> Part<'a> {
    async fn open(path: &'a Path, remote: &'a RemoteFile) -> io::Result<Self> {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path).await?;
        let writer = BufWriter::with_capacity(BUFFER_BYTES, file);
        let mut part = Self { remote, path, writer, bytes: 0, sum: Sum::new(remote) };
        let mut buffer = vec![0; BUFFER_BYTES];
        while let count @ 1.. = part.writer.get_mut().read(&mut buffer).await? {
            part.count(&buffer[..count]);
        }
        Ok(part)
    }

    async fn restart(&mut self) -> io::Result<()> {
        (self.bytes, self.sum) = (0, Sum::new(self.remote));
        self.writer.rewind().await?;
        self.writer.get_mut().set_len(0).await
    }

    fn count(&mut self, chunk: &[u8]) {
        self.bytes += chunk.len() as u64;
        match &mut self.sum {
            Sum::Lfs(sum) => sum.update(chunk),
            Sum::GitBlob(sum) => sum.update(chunk),
        }
    }

    fn is_intact(&self) -> bool {
        let found = match &self.sum {
            Sum::Lfs(sum) => hex::encode(sum.clone().finalize()),
            Sum::GitBlob(sum) => hex::encode(sum.clone().finalize()),
        };
        self.bytes == self.remote.size && found == self.remote.checksum()
    }
}

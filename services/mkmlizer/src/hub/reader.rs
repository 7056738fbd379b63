//! Reads parts of a file on the Hub, so that its header can be checked before it is downloaded.

use std::io::{self, Read, Seek, SeekFrom};

use reqwest::{StatusCode, Url};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::{Hub, HubError, RemoteFile, Snapshot, unavailable};

/// Most headers then take one request.
const READ_AHEAD_BYTES: usize = 64 << 10;

/// It blocks, so it must be used off the async threads.
pub(crate) struct RangeReader {
    hub: Hub,
    url: Url,
    what: String,
    size: u64,
    runtime: Handle,
    cancel: CancellationToken,
    position: u64,
    /// The latest answer, and where in the file it starts.
    buffer: (u64, Vec<u8>),
    /// Why a read failed, which a parser would blur into a fault of the file.
    pub(crate) interruption: Option<Interruption>,
}

pub(crate) enum Interruption {
    Failed(HubError),
    /// The server sends only whole files.
    NoRanges,
    Cancelled,
}

impl Hub {
    pub(crate) fn reader(
        &self,
        snapshot: &Snapshot,
        file: &RemoteFile,
        cancel: &CancellationToken,
    ) -> RangeReader {
        RangeReader {
            hub: self.clone(),
            url: self.url(&[], &snapshot.repo, &["resolve", &snapshot.commit, &file.path]),
            what: format!("{} of {}", file.path, snapshot.repo),
            size: file.size,
            runtime: Handle::current(),
            cancel: cancel.clone(),
            position: 0,
            buffer: (0, Vec::new()),
            interruption: None,
        }
    }

    async fn part(
        self,
        url: Url,
        start: u64,
        len: u64,
        what: String,
    ) -> Result<Vec<u8>, Interruption> {
        let range = format!("{start}-{}", start + len - 1);
        let mut response = self.get(url, Some(range), &what).await.map_err(Interruption::Failed)?;
        if response.status() != StatusCode::PARTIAL_CONTENT && start > 0 {
            return Err(Interruption::NoRanges);
        }
        let mut bytes = Vec::new();
        while (bytes.len() as u64) < len {
            let chunk = response
                .chunk()
                .await
                .map_err(unavailable)
                .and_then(|chunk| chunk.ok_or_else(|| HubError::Corrupted(what.clone())));
            bytes.extend_from_slice(&chunk.map_err(Interruption::Failed)?);
        }
        bytes.truncate(len as usize);
        Ok(bytes)
    }
}

impl RangeReader {
    /// In a task of its own: a runtime that shuts down drops its tasks, but panics under a blocked thread's timer.
    fn fetch(&self, wanted: usize) -> Result<Vec<u8>, Interruption> {
        let len = (wanted.max(READ_AHEAD_BYTES) as u64).min(self.size - self.position);
        let part = self.hub.clone().part(self.url.clone(), self.position, len, self.what.clone());
        let task = self.runtime.spawn(self.cancel.clone().run_until_cancelled_owned(part));
        self.runtime.block_on(task).ok().flatten().unwrap_or(Err(Interruption::Cancelled))
    }
}

impl Read for RangeReader {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        if self.position >= self.size || output.is_empty() {
            return Ok(0);
        }
        let (start, bytes) = &self.buffer;
        if !(*start..start + bytes.len() as u64).contains(&self.position) {
            match self.fetch(output.len()) {
                Ok(bytes) => self.buffer = (self.position, bytes),
                Err(interruption) => {
                    self.interruption = Some(interruption);
                    return Err(io::ErrorKind::ConnectionAborted.into());
                }
            }
        }
        let (start, bytes) = &self.buffer;
        let count = (&bytes[(self.position - start) as usize..]).read(output)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for RangeReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(distance) => self.size.checked_add_signed(distance),
            SeekFrom::Current(distance) => self.position.checked_add_signed(distance),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

//! Copies the streams that are kept for ever into one file, and back.

use std::{
    collections::VecDeque,
    io::{self, Read, Seek, Write},
};

use anyhow::{Context, ensure};
use async_nats::HeaderMap;
use prost::Message;
use sha2::{Digest, Sha256};
use tiltyard_wire::internal::BackupEntry;

use crate::{
    Bus, KeptStreams,
    damage::{Damage, Reading, StoreFiles, read_server},
};

const FIRST_LINE: &[u8] = b"tiltyard backup 1\n";
/// Twice what NATS takes by default.
const ENTRY_MAX_BYTES: usize = 2 << 20;
const UNANSWERED_MAX: usize = 512;

/// What a backup holds, and what it lacks.
pub struct Saved {
    pub messages: u64,
    pub damage: Vec<Damage>,
}

/// Copies all that the server can read. Works while the platform runs.
pub async fn save(bus: &Bus, file: impl Write) -> anyhow::Result<Saved> {
    let mut writer = Writer::new(file)?;
    let damage = read_server(bus, Reading::new(|entry| writer.add(entry))).await?;
    Ok(Saved { messages: writer.finish()?, damage })
}

/// Copies every message that is whole in the server's files, which can be more than it can read.
pub fn salvage(files: &StoreFiles, file: impl Write) -> anyhow::Result<Saved> {
    let mut writer = Writer::new(file)?;
    let damage = files.read(Reading::new(|entry| writer.add(entry)))?;
    let damage =
        damage.context("no message in nats/store can be read; restore an earlier backup")?;
    Ok(Saved { messages: writer.finish()?, damage })
}

/// Into empty streams, so that every message gets the sequence that it had. No service may be
/// running, or it would act on half a history. Returns the number of messages.
pub async fn restore(bus: &Bus, mut file: impl Read + Seek) -> anyhow::Result<u64> {
    let mut check = Reader::new(&mut file)?;
    while check.next()?.is_some() {}
    file.rewind()?;

    for (_, stream) in KeptStreams::open(bus).await?.0 {
        ensure!(
            stream.last_sequence().await? == 0,
            "there is a log already; restore into a new data directory"
        );
    }
    let (mut reader, mut unanswered, mut count) = (Reader::new(file)?, VecDeque::new(), 0);
    let interrupted = "the restore was cut short; begin again in a new data directory";
    while let Some(BackupEntry { subject, headers, payload }) = reader.next()? {
        let headers =
            headers.iter().map(|(name, value)| anyhow::Ok((name.parse()?, value.parse()?)));
        let headers: HeaderMap = headers.collect::<anyhow::Result<_>>()?;
        count += u64::from(!payload.is_empty());
        unanswered.push_back(
            bus.events.facts.send(subject, headers, payload).await.context(interrupted)?,
        );
        if unanswered.len() > UNANSWERED_MAX
            && let Some(oldest) = unanswered.pop_front()
        {
            oldest.await.context(interrupted)?;
        }
    }
    for answer in unanswered {
        answer.await.context(interrupted)?;
    }
    Ok(count)
}

/// Writes the format that `internal.proto` describes.
pub struct Writer<W> {
    file: W,
    sum: Sha256,
    messages: u64,
}

impl<W: Write> Writer<W> {
    pub fn new(file: W) -> io::Result<Self> {
        let mut writer = Self { file, sum: Sha256::new(), messages: 0 };
        writer.write(FIRST_LINE).map(|()| writer)
    }

    pub fn add(&mut self, entry: &BackupEntry) -> io::Result<()> {
        self.messages += u64::from(!entry.payload.is_empty());
        self.write(&(entry.encoded_len() as u32).to_be_bytes())?;
        self.write(&entry.encode_to_vec())
    }

    /// Returns the number of messages, less those that only hold a place.
    pub fn finish(mut self) -> io::Result<u64> {
        self.write(&0_u32.to_be_bytes())?;
        self.file.write_all(&self.sum.finalize())?;
        self.file.flush().map(|()| self.messages)
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.sum.update(bytes);
        self.file.write_all(bytes)
    }
}

struct Reader<R> {
    file: R,
    sum: Sha256,
}

impl<R: Read> Reader<R> {
    const DAMAGED: &str = "the backup is cut off or damaged; use another";

    fn new(file: R) -> anyhow::Result<Self> {
        let mut reader = Self { file, sum: Sha256::new() };
        let is_ours = reader.read(FIRST_LINE.len()).is_ok_and(|line| line == FIRST_LINE);
        ensure!(
            is_ours,
            "it is not a backup that this Tiltyard reads; give a file from `tiltyard backup`"
        );
        Ok(reader)
    }

    /// `None` at the end, once the sum has been checked.
    fn next(&mut self) -> anyhow::Result<Option<BackupEntry>> {
        let length = self.read(4)?.iter().fold(0, |length, &byte| length << 8 | usize::from(byte));
        ensure!(length <= ENTRY_MAX_BYTES, Self::DAMAGED);
        if length > 0 {
            return BackupEntry::decode(&*self.read(length)?).map(Some).context(Self::DAMAGED);
        }
        let sum = self.sum.clone().finalize();
        ensure!(self.read(sum.len())? == sum[..], Self::DAMAGED);
        Ok(None)
    }

    fn read(&mut self, length: usize) -> anyhow::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.file.read_exact(&mut bytes).context(Self::DAMAGED)?;
        self.sum.update(&bytes);
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_all(bytes: &[u8]) -> anyhow::Result<Vec<BackupEntry>> {
        let mut reader = Reader::new(bytes)?;
        std::iter::from_fn(|| reader.next().transpose()).collect()
    }

    #[test]
    fn a_backup_that_is_cut_or_changed_anywhere_is_refused() {
        let entry = BackupEntry {
            subject: "facts.a-v1".to_owned(),
            payload: vec![7; 9],
            ..Default::default()
        };
        let mut bytes = Vec::new();
        let mut writer = Writer::new(&mut bytes).unwrap();
        (0..2).for_each(|_| writer.add(&entry).unwrap());
        writer.finish().unwrap();

        assert_eq!(read_all(&bytes).unwrap(), [entry.clone(), entry]);
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 0x10;
            assert!(read_all(&bytes[..at]).is_err() && read_all(&changed).is_err(), "byte {at}");
        }
    }
}

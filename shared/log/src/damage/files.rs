//! The files of the data directory's own nats-server, read without it.
//!
//! A server that starts on a damaged file cuts it off at the damage, and says nothing. So they are
//! checked before it starts, and salvaged from directly.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, ErrorKind, Write},
    path::PathBuf,
};

use anyhow::Context;
use strum::VariantArray;
use tiltyard_domain::event::Sequence;
use tiltyard_host::{DataDir, process::blocking};
use tiltyard_wire::internal::BackupEntry;

use super::{Damage, Reading, blocks::Block};
use crate::{KeptStreams, kept::Kept};

/// Where each kept stream was last seen to end. Nothing else shows that a file has lost its end.
const ENDS_FILE: &str = "ends.json";

#[derive(Clone)]
pub struct StoreFiles(PathBuf);

impl StoreFiles {
    pub fn of(data_dir: &DataDir) -> Self {
        Self(data_dir.root().join("nats/store"))
    }

    pub fn exist(&self) -> bool {
        self.0.is_dir()
    }

    /// `None` if no file here has a record in the format that this knows.
    pub fn examine(&self) -> anyhow::Result<Option<Vec<Damage>>> {
        self.read(Reading::new(|_| Ok(())))
    }

    pub(crate) fn read(
        &self,
        mut reading: Reading<impl FnMut(&BackupEntry) -> io::Result<()>>,
    ) -> anyhow::Result<Option<Vec<Damage>>> {
        let (ends, mut others, mut is_recognised) = (self.ends(), self.streams(), false);
        for &kept in Kept::VARIANTS {
            let (name, mut part) = (kept.to_string(), reading.begin(kept));
            others.retain(|other| *other != name);
            let take = |(sequence, entry)| part.take(sequence, entry);
            let has_garbage = self.read_stream(&name, &mut is_recognised, take)?;
            part.end(ends.get(&name).copied().unwrap_or(0), has_garbage)?;
        }
        let mut damage = reading.damage();
        for stream in others {
            if self.read_stream(&stream, &mut is_recognised, |_| Ok(()))? {
                let (lost, subjects) = Default::default();
                damage.push(Damage { stream, lost, subjects, is_grave: false });
            }
        }
        Ok(is_recognised.then_some(damage))
    }

    /// Returns whether it has garbage.
    fn read_stream(
        &self,
        name: &str,
        is_recognised: &mut bool,
        mut take: impl FnMut((Sequence, BackupEntry)) -> io::Result<()>,
    ) -> anyhow::Result<bool> {
        let folder = self.streams_folder().join(name).join("msgs");
        let numbers = names_in(&folder).filter_map(|name| name.strip_suffix(".blk")?.parse().ok());
        let mut numbers: Vec<u64> = numbers.collect();
        numbers.sort_unstable();
        let mut has_garbage = false;
        for &number in &numbers {
            let path = folder.join(format!("{number}.blk"));
            let bytes = match fs::read(&path) {
                // A running server removes one that has become empty.
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                bytes => bytes.with_context(|| format!("cannot read {}", path.display()))?,
            };
            let block = Block::read(name, number, &bytes);
            *is_recognised |= block.is_recognised;
            has_garbage |=
                block.has_garbage || (block.is_unfinished && Some(&number) != numbers.last());
            block.messages.into_iter().try_for_each(&mut take)?;
        }
        Ok(has_garbage)
    }

    /// Notes where the streams end now. Returns those that end before they once did.
    pub async fn note_ends(&self, streams: &KeptStreams) -> anyhow::Result<Vec<Damage>> {
        let (before, now) = (self.ends(), streams.ends().await?);
        let shortened = Vec::from_iter(now.iter().filter_map(|(stream, &end)| {
            let was = *before.get(stream).filter(|was| **was > end)?;
            Some(Damage { lost: vec![end + 1..=was], ..Damage::at(stream, was) })
        }));
        if shortened.is_empty() && now != before {
            let (path, text) = (self.0.join(ENDS_FILE), serde_json::to_vec(&now)?);
            let write = move || {
                let unplaced = path.with_extension("new");
                let mut file = File::create(&unplaced)?;
                file.write_all(&text).and_then(|()| file.sync_all())?;
                fs::rename(unplaced, path)
            };
            // On a full disk the ends stay as they were, and that is still true of them.
            blocking(write).await.ok();
        }
        Ok(shortened)
    }

    fn ends(&self) -> BTreeMap<String, Sequence> {
        let text = fs::read(self.0.join(ENDS_FILE)).unwrap_or_default();
        serde_json::from_slice(&text).unwrap_or_default()
    }

    fn streams_folder(&self) -> PathBuf {
        self.0.join("jetstream/PLATFORM/streams")
    }

    fn streams(&self) -> Vec<String> {
        names_in(&self.streams_folder()).collect()
    }
}

fn names_in(folder: &std::path::Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok())
}

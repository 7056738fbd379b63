//! One pass over the kept streams, wherever their messages come from. It notes each gap, and hands
//! on a log that has none.

use std::{
    collections::{HashMap, HashSet},
    io,
};

use async_nats::header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE;
use prost::Message;
use tiltyard_domain::event::Sequence;
use tiltyard_wire::internal::{BackupEntry, Erasure};

use super::Damage;
use crate::kept::Kept;

pub(crate) struct Reading<W> {
    write: W,
    found: Vec<Gaps>,
    /// By the stream's name.
    erased: HashMap<String, HashSet<Sequence>>,
}

struct Gaps {
    stream: String,
    sequences: Vec<Sequence>,
    subjects: Vec<String>,
    has_garbage: bool,
}

/// The reading of one stream.
pub(super) struct Part<'a, W> {
    reading: &'a mut Reading<W>,
    kept: Kept,
    position: Sequence,
    latest_by_subject: HashMap<String, Sequence>,
    gaps: Gaps,
}

impl<W: FnMut(&BackupEntry) -> io::Result<()>> Reading<W> {
    pub(crate) fn new(write: W) -> Self {
        Self { write, found: Vec::new(), erased: HashMap::new() }
    }

    pub(super) fn begin(&mut self, kept: Kept) -> Part<'_, W> {
        let (sequences, subjects) = Default::default();
        let gaps = Gaps { stream: kept.to_string(), sequences, subjects, has_garbage: false };
        Part { reading: self, kept, position: 0, latest_by_subject: HashMap::new(), gaps }
    }

    /// The gaps that no erasure explains.
    pub(super) fn damage(mut self) -> Vec<Damage> {
        let damage = |Gaps { stream, mut sequences, subjects, has_garbage }| {
            let erased = self.erased.remove(&stream).unwrap_or_default();
            sequences.retain(|sequence| !erased.contains(sequence));
            let runs = sequences.chunk_by(|before, after| before + 1 == *after);
            let lost = Vec::from_iter(runs.map(|run| run[0]..=run[run.len() - 1]));
            (has_garbage || !lost.is_empty()).then_some(Damage {
                stream,
                lost,
                subjects,
                is_grave: true,
            })
        };
        self.found.into_iter().filter_map(damage).collect()
    }
}

impl<W: FnMut(&BackupEntry) -> io::Result<()>> Part<'_, W> {
    pub(super) fn take(&mut self, sequence: Sequence, mut entry: BackupEntry) -> io::Result<()> {
        if sequence <= self.position {
            return Ok(());
        }
        self.fill_up_to(sequence - 1)?;
        // A server would refuse a message that follows one which is gone.
        let latest = self.latest_by_subject.get(&entry.subject).unwrap_or(&0).to_string();
        let link =
            entry.headers.get_mut(AsRef::<str>::as_ref(&NATS_EXPECTED_LAST_SUBJECT_SEQUENCE));
        if let Some(link) = link.filter(|link| **link != latest) {
            *link = latest;
            self.gaps.subjects.push(entry.subject.clone());
        }
        if self.kept == Kept::Erasures
            && let Ok(Erasure { stream, sequences, .. }) = Erasure::decode(&*entry.payload)
        {
            self.reading.erased.entry(stream).or_default().extend(sequences);
        }
        self.hand_on(entry)
    }

    /// `last` is where the stream is known to have ended.
    pub(super) fn end(mut self, last: Sequence, has_garbage: bool) -> io::Result<()> {
        self.fill_up_to(last)?;
        self.reading.found.push(Gaps { has_garbage, ..self.gaps });
        Ok(())
    }

    /// Messages name each other by their sequences, so each must keep its own.
    fn fill_up_to(&mut self, sequence: Sequence) -> io::Result<()> {
        while self.position < sequence {
            let subject = self.kept.placeholder_subject();
            self.hand_on(BackupEntry { subject, ..BackupEntry::default() })?;
            self.gaps.sequences.push(self.position);
        }
        Ok(())
    }

    fn hand_on(&mut self, entry: BackupEntry) -> io::Result<()> {
        (self.reading.write)(&entry)?;
        self.position += 1;
        self.latest_by_subject.insert(entry.subject, self.position);
        Ok(())
    }
}

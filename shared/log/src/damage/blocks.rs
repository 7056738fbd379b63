//! The files in which nats-server keeps a stream's messages, `msgs/<number>.blk`.
//!
//! Each is a row of records. In little-endian, a record has its length (4 bytes, whose top bit says
//! that there are headers), its sequence (8), a time (8), the subject's length (2), the subject,
//! any headers after their length (4), the payload, and a HighwayHash (8).

use highway::{HighwayHash, HighwayHasher, Key};
use sha2::{Digest, Sha256};
use tiltyard_domain::event::Sequence;
use tiltyard_wire::internal::BackupEntry;

const FRONT_BYTES: usize = 22;
const SUM_BYTES: usize = 8;
const HAS_HEADERS: u32 = 1 << 31;
/// Of a sequence. They mark a message that was erased, and a note that one was deleted.
const NO_MESSAGE: u64 = 0b11 << 62;
/// No stream is so long, which spares summing most of what only looks like a record.
const SEQUENCE_MAX: Sequence = 1 << 48;

#[derive(Default)]
pub(super) struct Block {
    pub(super) messages: Vec<(Sequence, BackupEntry)>,
    /// Whether any record has the right sum.
    pub(super) is_recognised: bool,
    /// Whether there are bytes that are no record, other than an unfinished one at the end.
    pub(super) has_garbage: bool,
    pub(super) is_unfinished: bool,
}

impl Block {
    /// Goes on at the first whole record after any damage, where nats-server would stop.
    pub(super) fn read(stream: &str, number: u64, mut bytes: &[u8]) -> Self {
        let key = Sha256::digest(format!("{stream}-{number}"));
        let key = Key(std::array::from_fn(|word| u64::from_le_bytes(key.as_chunks().0[word])));
        let (mut block, mut skipped) = (Self::default(), None);
        while !bytes.is_empty() {
            let Some((length, sequence, entry)) = record(bytes, key) else {
                skipped.get_or_insert(bytes);
                bytes = &bytes[1..];
                continue;
            };
            block.is_recognised = true;
            block.has_garbage |= skipped.take().is_some();
            if sequence != 0 && sequence & NO_MESSAGE == 0 {
                block.messages.push((sequence, entry));
            }
            bytes = &bytes[length..];
        }
        if let Some(end) = skipped {
            // A write that was cut short leaves the start of a record, or zeros.
            let is_short = length(end).is_none_or(|(length, _)| length > end.len());
            block.is_unfinished = is_short || end.iter().all(|&byte| byte == 0);
            block.has_garbage |= !block.is_unfinished;
        }
        block
    }
}

/// Of the record that `bytes` start with, and whether it has headers.
fn length(bytes: &[u8]) -> Option<(usize, bool)> {
    let word = u32::from_le_bytes(*bytes.first_chunk()?);
    Some(((word & !HAS_HEADERS) as usize, word & HAS_HEADERS != 0))
}

/// The whole record that `bytes` start with, after its length.
fn record(bytes: &[u8], key: Key) -> Option<(usize, Sequence, BackupEntry)> {
    let (length, has_headers) = length(bytes)?;
    let (front, rest) = bytes.get(..length)?.split_first_chunk::<FRONT_BYTES>()?;
    let (body, sum) = rest.split_last_chunk::<SUM_BYTES>()?;
    let sequence = u64::from_le_bytes(*front[4..].first_chunk()?);
    if sequence & !NO_MESSAGE > SEQUENCE_MAX {
        return None;
    }
    let (subject, body) = body.split_at_checked(u16::from_le_bytes(*front.last_chunk()?).into())?;
    let (headers, payload) = match has_headers {
        true => {
            let (length, body) = body.split_first_chunk()?;
            body.split_at_checked(u32::from_le_bytes(*length) as usize)?
        }
        false => body.split_at(0),
    };
    let mut hasher = HighwayHasher::new(key);
    [&front[4..20], subject, headers, payload].iter().for_each(|part| hasher.append(part));
    if hasher.finalize64() != u64::from_le_bytes(*sum) {
        return None;
    }
    let headers = String::from_utf8_lossy(headers);
    let headers = headers.lines().filter_map(|line| line.split_once(':'));
    let entry = BackupEntry {
        subject: String::from_utf8_lossy(subject).into_owned(),
        headers: headers.map(|(name, value)| (name.to_owned(), value.trim().to_owned())).collect(),
        payload: payload.to_vec(),
    };
    Some((length, sequence, entry))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What nats-server 2.10.27 wrote for five messages of a stream `F`, of which the even ones have
    /// a header.
    const WRITTEN: &[u8] = include_bytes!("five-messages.blk");

    fn sequences(block: &Block) -> Vec<Sequence> {
        block.messages.iter().map(|(sequence, _)| *sequence).collect()
    }

    #[test]
    fn a_whole_block_gives_every_message() {
        let block = Block::read("F", 1, WRITTEN);
        assert!(!block.has_garbage && !block.is_unfinished && sequences(&block) == [1, 2, 3, 4, 5]);
        let BackupEntry { subject, headers, payload } = &block.messages[1].1;
        assert_eq!(
            (&**subject, &*headers["Number"], &payload[..]),
            ("f.2", "2", &b"message 2"[..])
        );
        assert!(!Block::read("F", 2, WRITTEN).is_recognised);
    }

    #[test]
    fn any_flipped_bit_is_noticed_and_costs_one_message() {
        let whole = Block::read("F", 1, WRITTEN).messages;
        for (at, bit) in (0..WRITTEN.len()).flat_map(|at| (0..8).map(move |bit| (at, bit))) {
            let mut bytes = WRITTEN.to_vec();
            bytes[at] ^= 1 << bit;
            let block = Block::read("F", 1, &bytes);
            // The sum leaves the subject's length out, so a change to that can only be missed.
            let is_moved = block.messages.len() == 5;
            assert!(is_moved || block.has_garbage || block.is_unfinished, "byte {at}");
            assert_eq!(
                block.messages.iter().filter(|it| whole.contains(it)).count(),
                4,
                "byte {at}"
            );
        }
    }

    #[test]
    fn a_write_that_was_cut_short_is_no_garbage() {
        for end in 0..WRITTEN.len() {
            let block = Block::read("F", 1, &WRITTEN[..end]);
            assert!(!block.has_garbage && [1, 2, 3, 4].starts_with(&sequences(&block)), "{end}");
        }
    }
}

//! A file's pairs by prompt, with each distinct text once. The texts wait on disk, so that memory
//! does not grow with them, and the order is that of their digests, so that the file's makes no difference.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
    path::PathBuf,
};

use anyhow::Context;
use prost::Message;
use sha2::{Digest, Sha256};
use tiltyard_domain::{
    arena::conversations::Conversation,
    preference::{Choices, Pair, PromptDigest},
    progress::Report,
};
use tiltyard_formats::pairs;
use tiltyard_wire::arena::JudgedChat;

use super::report;

/// A prompt that has more is read again for each so many, which bounds the memory.
const PAIRS_AT_ONCE: usize = 256;
/// A short prompt has too few tokens to keep every thread busy. A long one has enough, and is read
/// alone, so that there is one large KV cache at a time.
const BATCH_PROMPTS: usize = 8;
const BATCH_BYTES: u64 = 8 << 10;

#[derive(clap::Args)]
pub(super) struct PairsFile {
    pairs: PathBuf,
    /// What messages call that file
    #[arg(long)]
    called: String,
}

pub(super) struct Spool {
    texts: Texts,
    prompts: BTreeMap<PromptKey, Prompt>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PromptKey {
    /// A short digest of the character and of each turn, so that chats which start alike are neighbours.
    path: Vec<[u8; 2]>,
    digest: PromptDigest,
    /// The persona judge scores a reply by it.
    truth: Option<String>,
}

impl PromptKey {
    fn of(Conversation { chat, truth, .. }: &Conversation) -> Self {
        let (persona, turns) =
            (chat.persona(), chat.chat_history.iter().map(|it| it.message.trim()));
        let path =
            [&*persona].into_iter().chain(turns).map(Sha256::digest).map(|it| [it[0], it[1]]);
        Self { path: path.collect(), digest: PromptDigest::of(chat), truth: truth.clone() }
    }
}

struct Prompt {
    chat: Span,
    replies: BTreeMap<ReplyDigest, Span>,
    pairs: Vec<[ReplyDigest; 2]>,
}

type ReplyDigest = [u8; 32];

/// A file that has no name, so that nothing is left of it however the process ends.
struct Texts {
    file: File,
    bytes: u64,
}

#[derive(Clone, Copy)]
struct Span {
    start: u64,
    bytes: usize,
}

impl Texts {
    fn add(&mut self, text: &[u8]) -> io::Result<Span> {
        self.file.write_all(text)?;
        let span = Span { start: self.bytes, bytes: text.len() };
        self.bytes += text.len() as u64;
        Ok(span)
    }

    fn get(&self, Span { start, bytes }: Span) -> io::Result<Vec<u8>> {
        let mut text = vec![0; bytes];
        self.file.read_exact_at(&mut text, start).map(|()| text)
    }
}

impl Spool {
    /// `scratch` is an empty file.
    pub(super) fn fill(source: &PairsFile, scratch: File) -> anyhow::Result<Self> {
        let texts = Texts { file: scratch, bytes: 0 };
        let mut spool = Self { texts, prompts: BTreeMap::new() };
        let mut read = || pairs::read(&mut File::open(&source.pairs)?, &mut |pair| spool.add(pair));
        if let same @ 1.. = read().with_context(|| format!("cannot use {}", source.called))? {
            report(Report::info(format!("Left out: {same} pairs that have one reply twice.")));
        }
        spool.prompts.values_mut().for_each(|prompt| prompt.pairs.sort_unstable());
        Ok(spool)
    }

    fn add(&mut self, Pair { prompt, replies }: Pair) -> io::Result<()> {
        let prompt = match self.prompts.entry(PromptKey::of(&prompt)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let chat = self.texts.add(&JudgedChat::from(prompt).encode_to_vec())?;
                new.insert(Prompt { chat, replies: BTreeMap::new(), pairs: Vec::new() })
            }
        };
        let digests = replies.each_ref().map(|reply| Sha256::digest(reply).into());
        for (digest, reply) in digests.into_iter().zip(replies) {
            if let Entry::Vacant(new) = prompt.replies.entry(digest) {
                new.insert(self.texts.add(reply.as_bytes())?);
            }
        }
        prompt.pairs.push(digests);
        Ok(())
    }

    pub(super) fn prompts(&self) -> usize {
        BTreeSet::from_iter(self.prompts.keys().map(|key| key.digest)).len()
    }

    pub(super) fn all_have_truths(&self) -> bool {
        self.prompts.keys().all(|key| key.truth.is_some())
    }

    pub(super) fn pairs(&self) -> usize {
        self.prompts.values().map(|prompt| prompt.pairs.len()).sum()
    }

    /// As many at a time as are worth reading side by side. Before each batch, it reports how much
    /// of the text has been taken.
    pub(super) fn batches(
        &self,
        report: impl Fn(Report),
    ) -> impl Iterator<Item = io::Result<Vec<Choices>>> {
        let parts = self.prompts.values().flat_map(|prompt| {
            prompt.pairs.chunks(PAIRS_AT_ONCE).map(move |pairs| Part::new(prompt, pairs))
        });
        let (total_bytes, mut done_bytes) = (parts.clone().map(|part| part.bytes()).sum(), 0);
        let mut parts = parts.peekable();
        std::iter::from_fn(move || {
            report(Report::Progress { task: "Reading".to_owned(), done_bytes, total_bytes });
            let (mut batch, end) = (vec![parts.next()?], done_bytes + BATCH_BYTES);
            done_bytes += batch[0].bytes();
            while batch.len() < BATCH_PROMPTS
                && let Some(part) = parts.next_if(|part| done_bytes + part.bytes() <= end)
            {
                done_bytes += part.bytes();
                batch.push(part);
            }
            Some(batch.into_iter().map(|part| part.read(&self.texts)).collect())
        })
    }
}

/// [`Choices`], with their texts still on disk.
struct Part {
    chat: Span,
    replies: Vec<Span>,
    pairs: Vec<[usize; 2]>,
}

impl Part {
    fn new(prompt: &Prompt, pairs: &[[ReplyDigest; 2]]) -> Self {
        let digests = Vec::from_iter(BTreeSet::from_iter(pairs.iter().flatten()));
        let place = |digest: ReplyDigest| digests.partition_point(|&&other| other < digest);
        Self {
            chat: prompt.chat,
            replies: digests.iter().map(|&digest| prompt.replies[digest]).collect(),
            pairs: pairs.iter().map(|pair| pair.map(place)).collect(),
        }
    }

    fn bytes(&self) -> u64 {
        self.replies.iter().chain([&self.chat]).map(|span| span.bytes as u64).sum()
    }

    fn read(self, texts: &Texts) -> io::Result<Choices> {
        let reply = |span| String::from_utf8(texts.get(span)?).map_err(io::Error::other);
        Ok(Choices {
            prompt: JudgedChat::decode(&*texts.get(self.chat)?)?.into(),
            replies: self.replies.into_iter().map(reply).collect::<Result<_, _>>()?,
            pairs: self.pairs,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn spooled<'a>(rows: impl Iterator<Item = &'a [&'a str; 3]>) -> Vec<Choices> {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        for [prompt, chosen, rejected] in rows {
            let row = json!({"prompt": prompt, "chosen": chosen, "rejected": rejected});
            writeln!(file, "{row}").unwrap();
        }
        let source = PairsFile { pairs: file.path().to_owned(), called: String::new() };
        let spool = Spool::fill(&source, tempfile::tempfile().unwrap()).unwrap();
        spool.batches(drop).flat_map(Result::unwrap).collect()
    }

    #[test]
    fn each_prompt_and_each_reply_comes_once_whatever_the_order_of_the_file() {
        let rows =
            [["p", "a", "b"], ["q", "a", "b"], ["r", "é", ""], ["p", "c", "a"], ["p", "a", "b"]];
        let all = spooled(rows.iter());
        assert_eq!(all, spooled(rows.iter().rev()));
        assert_eq!((all.len(), all.iter().map(|it| it.replies.len()).sum()), (3, 7));
        let mut again =
            Vec::from_iter(all.iter().flat_map(|Choices { prompt, replies, pairs }| {
                pairs.iter().map(|&[a, b]| {
                    [&*prompt.chat.chat_history[0].message, &replies[a], &replies[b]]
                })
            }));
        let mut rows = rows.to_vec();
        rows.sort_unstable();
        again.sort_unstable();
        assert_eq!(again, rows);
    }
}

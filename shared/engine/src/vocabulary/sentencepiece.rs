//! SentencePiece's `tokenizer.model`, of the BPE kind that Llama 2 and Mistral have.
//!
//! transformers reads it in two ways, which differ over spaces and over symbols that users defined.

use std::{cmp::Reverse, collections::HashSet};

use prost::Message;
use serde_json::{Value, json};

use super::{Added, Draft, Frame, Settings, Vocabulary, byte_level::words, refusal};
use crate::{
    ModelError,
    checkpoint::{SENTENCEPIECE_FILE, SmallFiles},
};

/// Finding the merges takes time with the square of a piece's length.
const PIECE_MAX_BYTES: usize = 256;
/// Mistral has 59,000.
const MERGES_MAX: usize = 1_000_000;
const DEFAULTS: &[(&str, &str)] =
    &[("unk_token", "<unk>"), ("bos_token", "<s>"), ("eos_token", "</s>")];

const BPE: i32 = 2;
const NORMAL: i32 = 1;
const UNKNOWN: i32 = 2;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;

/// The fields of `sentencepiece_model.proto` that bear on the ids.
#[derive(Clone, Message)]
pub(super) struct Model {
    #[prost(message, repeated, tag = "1")]
    pub(super) pieces: Vec<Piece>,
    #[prost(message, required, tag = "2")]
    pub(super) trainer: Trainer,
    #[prost(message, required, tag = "3")]
    pub(super) normalizer: Normalizer,
}

#[derive(Clone, Message)]
pub(super) struct Piece {
    #[prost(string, tag = "1")]
    pub(super) text: String,
    #[prost(float, tag = "2")]
    pub(super) score: f32,
    #[prost(int32, optional, tag = "3", default = "1")]
    pub(super) kind: Option<i32>,
}

#[derive(Clone, Message)]
pub(super) struct Trainer {
    #[prost(int32, tag = "3")]
    pub(super) kind: i32,
    #[prost(bool, tag = "35")]
    pub(super) byte_fallback: bool,
}

#[derive(Clone, Message)]
pub(super) struct Normalizer {
    #[prost(bytes = "vec", tag = "2")]
    character_map: Vec<u8>,
    #[prost(bool, optional, tag = "3", default = "true")]
    adds_space: Option<bool>,
    #[prost(bool, optional, tag = "4", default = "true")]
    trims_spaces: Option<bool>,
}

/// Only the pieces, as the classes with rules of their own read it.
pub(super) fn read(files: &SmallFiles) -> Result<Vocabulary, ModelError> {
    let model = Model::read(files)?;
    Ok(model.vocabulary(&model.merges(|_| true)?, &[CONTROL, USER_DEFINED]))
}

pub(super) fn llama(vocabulary: Vocabulary, settings: &Settings) -> Draft {
    let adds_space = settings.flag("add_prefix_space", true);
    let scheme = match (adds_space, settings.flag("legacy", false)) {
        (false, _) => "never",
        (true, true) => "always",
        (true, false) => "first",
    };
    draft(vocabulary, json!({"pre_tokenizer": metaspace(scheme), "decoder": decoder(adds_space)}))
}

pub(super) fn code_llama(vocabulary: Vocabulary, settings: &Settings) -> Draft {
    let defaults = &[
        ("unk_token", "<unk>"),
        ("bos_token", "<s>"),
        ("eos_token", "</s>"),
        ("prefix_token", "▁<PRE>"),
        ("middle_token", "▁<MID>"),
        ("suffix_token", "▁<SUF>"),
        ("eot_token", "▁<EOT>"),
        ("fill_token", "<FILL_ME>"),
    ];
    let scheme = if settings.flag("add_prefix_space", true) { "first" } else { "never" };
    let steps = json!({"pre_tokenizer": metaspace(scheme), "decoder": decoder(true)});
    let frame = Frame::AsAsked { begins_by_default: true };
    Draft { defaults, frame, ..draft(vocabulary, steps) }
}

pub(super) fn gemma(vocabulary: Vocabulary, _: &Settings) -> Draft {
    let defaults = &[
        ("unk_token", "<unk>"),
        ("bos_token", "<bos>"),
        ("eos_token", "<eos>"),
        ("pad_token", "<pad>"),
        ("mask_token", "<mask>"),
    ];
    let spaces = json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"});
    let steps = json!({"normalizer": spaces, "decoder": decoder(false)});
    Draft { defaults, ..draft(vocabulary, steps) }
}

/// As transformers reads it for Mistral, or when no class is named, which follows the file's own settings.
pub(super) fn as_trained(files: &SmallFiles, settings: &Settings) -> Result<Draft, ModelError> {
    let mut model = Model::read(files)?;
    model.rename(settings);
    let (adds_space, is_legacy) = (model.normalizer.adds_space(), settings.flag("legacy", true));
    let replace = |pattern: &str, with: &str| json!({"type": "Replace", "pattern": {"Regex": pattern}, "content": with});
    let mut normalizers = Vec::new();
    if model.normalizer.trims_spaces() {
        normalizers.extend([replace(r"\A +| +\z", ""), replace(" {2,}", " ")]);
    }
    normalizers.push(json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"}));
    // `Metaspace` adds no space to a text that starts with one, and SentencePiece does.
    normalizers.extend((adds_space && is_legacy).then(|| replace(r"\A▁", "▁▁")));

    let symbols = model.symbols();
    let mut merges = model.merges(|piece| piece.kind() == NORMAL)?;
    let score = |merge: &Merge<'_>| model.pieces[merge.id].score;
    merges.sort_by(|a, b| score(b).total_cmp(&score(a)));
    let has_symbols = symbols.is_some();
    let spaces = adds_space.then(|| metaspace(if is_legacy { "always" } else { "first" }));
    let steps = json!({
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": Vec::from_iter(spaces.into_iter().chain(symbols))},
        "decoder": decoder(adds_space),
    });
    let mut draft = draft(model.vocabulary(&merges, &[CONTROL]), steps);
    draft.json["model"]["byte_fallback"] = model.trainer.byte_fallback.into();
    draft.json["model"]["ignore_merges"] = has_symbols.into();
    Ok(Draft { is_matched_raw: adds_space, ..draft })
}

/// `json` has the steps before and after the vocabulary's own.
fn draft(vocabulary: Vocabulary, mut json: Value) -> Draft {
    let Vocabulary { source, ids, merges, unknown, added, .. } = vocabulary;
    json["model"] =
        json!({"type": "BPE", "unk_token": unknown, "fuse_unk": true, "byte_fallback": true});
    (json["model"]["vocab"], json["model"]["merges"]) = (ids, merges);
    Draft { defaults: DEFAULTS, added, ..Draft::new(source, json) }
}

fn metaspace(scheme: &str) -> Value {
    json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": false})
}

fn decoder(adds_space: bool) -> Value {
    json!({"type": "Sequence", "decoders": [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": u8::from(adds_space), "stop": 0},
    ]})
}

struct Merge<'a> {
    /// Of the piece that the two make.
    id: usize,
    left: &'a str,
    right: &'a str,
}

impl Model {
    fn read(files: &SmallFiles) -> Result<Self, ModelError> {
        let model = Self::decode(files.get(SENTENCEPIECE_FILE)?)
            .ok()
            .filter(|model| !model.pieces.is_empty());
        let Some(model) = model else {
            let reason = "it is not a SentencePiece model; Llama 3 has a file of tiktoken by this name, and Git LFS leaves pointers";
            return Err(refusal(SENTENCEPIECE_FILE, reason));
        };
        let mut seen = HashSet::new();
        let is_sound = |piece: &Piece| (1..=PIECE_MAX_BYTES).contains(&piece.text.len());
        let reason = if model.trainer.kind != BPE {
            "it is not of the BPE kind"
        } else if !model.normalizer.character_map.is_empty() {
            "it rewrites characters before it cuts a text"
        } else if !model.pieces.iter().all(|piece| is_sound(piece) && seen.insert(&piece.text)) {
            "a piece is empty, repeated, or far too long"
        } else {
            return Ok(model);
        };
        Err(refusal(SENTENCEPIECE_FILE, reason))
    }

    /// Fine-tunes give spare pieces new names, such as ChatML's.
    fn rename(&mut self, settings: &Settings) {
        let taken: HashSet<_> = self.pieces.iter().map(|piece| piece.text.clone()).collect();
        for (&id, token) in
            settings.numbered.iter().filter(|(_, token)| !taken.contains(&token.content))
        {
            if let Some(piece) = self.pieces.get_mut(id as usize) {
                piece.text.clone_from(&token.content);
            }
        }
    }

    /// The file lists none: any two pieces that make a third are one. In the order of the ids.
    fn merges(&self, takes_part: impl Fn(&Piece) -> bool) -> Result<Vec<Merge<'_>>, ModelError> {
        let pieces = || {
            self.pieces
                .iter()
                .enumerate()
                .filter(|(_, piece)| takes_part(piece) && piece.text.len() <= PIECE_MAX_BYTES)
        };
        let known: HashSet<_> = pieces().map(|(_, piece)| piece.text.as_str()).collect();
        let splits = pieces().flat_map(|(id, Piece { text, .. })| {
            text.char_indices().skip(1).map(move |(at, _)| Merge {
                id,
                left: &text[..at],
                right: &text[at..],
            })
        });
        let merges =
            splits.filter(|merge| known.contains(merge.left) && known.contains(merge.right));
        let merges: Vec<_> = merges.take(MERGES_MAX + 1).collect();
        if merges.len() > MERGES_MAX {
            return Err(refusal(
                SENTENCEPIECE_FILE,
                format_args!("it has more than {MERGES_MAX} merges"),
            ));
        }
        Ok(merges)
    }

    /// Pieces of the `whole` kinds are never split.
    fn vocabulary(&self, merges: &[Merge<'_>], whole: &[i32]) -> Vocabulary {
        let unknown = self.pieces.iter().find(|piece| piece.kind() == UNKNOWN);
        Vocabulary {
            source: SENTENCEPIECE_FILE,
            ids: self.pieces.iter().map(|piece| &piece.text).zip(0u32..).collect(),
            merges: merges.iter().map(|merge| json!([merge.left, merge.right])).collect(),
            unknown: unknown.map(|piece| piece.text.clone()),
            added: self.marked(whole),
            character_map: None,
        }
    }

    fn marked(&self, kinds: &[i32]) -> Vec<Added> {
        let added = |piece: &Piece| Added {
            content: piece.text.clone(),
            special: piece.kind() == CONTROL,
            normalized: Some(false),
            ..Added::default()
        };
        self.pieces.iter().filter(|piece| kinds.contains(&piece.kind())).map(added).collect()
    }

    /// A step that keeps each symbol that a user defined in one piece, if there are any.
    fn symbols(&self) -> Option<Value> {
        let symbols = self.pieces.iter().filter(|piece| piece.kind() == USER_DEFINED);
        let mut symbols: Vec<_> = symbols.map(|piece| &piece.text).collect();
        symbols.sort_by_key(|symbol| Reverse(symbol.len()));
        // By number, which every engine of regular expressions reads alike.
        let escape = |symbol: &&String| {
            String::from_iter(symbol.chars().map(|c| format!(r"\x{{{:x}}}", u32::from(c))))
        };
        let pattern = symbols.iter().map(escape).collect::<Vec<_>>().join("|");
        (!symbols.is_empty()).then(|| words(&pattern))
    }
}

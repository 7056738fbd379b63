//! A folder that has a `tokenizer.json`, which most classes of transformers take apart and rebuild.

use serde_json::Value;
use tiltyard_domain::text::excerpt;
use tokenizers::{ModelWrapper, Tokenizer};

use super::{Class, Draft, Reconciled, Settings, Vocabulary, byte_level, frame, without_panics};
use crate::{
    ModelError,
    checkpoint::{SmallFiles, TOKENIZER_FILE},
};

/// Texts that a class for another kind of vocabulary would garble. They have no capitals or
/// accents, which a class may fold on purpose.
const PROBES: [&str; 3] = ["the clock is slow", "one\ntwo", "字 🙂"];
/// What `fix_mistral_regex` cuts a text into words with, in a vocabulary past [`TEKKEN_SIZE`].
const TEKKEN_WORDS: &str = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const TEKKEN_SIZE: usize = 100_000;

pub(super) fn reconcile(
    files: &SmallFiles,
    mut settings: Settings,
    model_type: &str,
) -> Result<Reconciled, ModelError> {
    let (bytes, json) = (files.get(TOKENIZER_FILE)?, files.json(TOKENIZER_FILE)?.into());
    let reconciled = without_panics(|| {
        let mut tokenizer = Tokenizer::from_bytes(bytes)?;
        tokenizer.with_padding(None).with_truncation(None)?;
        settings.inherit(&tokenizer);
        Saved { bytes, json, tokenizer, settings, model_type }.reconcile()
    });
    reconciled.map_err(|error| ModelError::malformed(TOKENIZER_FILE, error))
}

/// The file in three forms, and what the rest of the folder says of it.
struct Saved<'a> {
    bytes: &'a [u8],
    json: Value,
    tokenizer: Tokenizer,
    settings: Settings,
    model_type: &'a str,
}

impl Saved<'_> {
    fn reconcile(self) -> tokenizers::Result<Reconciled> {
        let mut warnings = Vec::new();
        let rebuilt = self.rebuild(&mut warnings).unwrap_or_else(|reason| {
            warnings.push(format!("{reason}, so it keeps the rules of its {TOKENIZER_FILE}"));
            None
        });
        let mut is_changed = rebuilt.is_some();
        let (draft, mut tokenizer) = match rebuilt {
            Some(rebuilt) => rebuilt,
            None => {
                let mut draft = Draft::new(TOKENIZER_FILE, self.json.clone());
                is_changed |= self.fix_mistral_regex(&mut draft.json);
                let tokenizer = draft.finish(&self.settings)?;
                (draft, tokenizer)
            }
        };
        is_changed |= frame::settle_types(&mut tokenizer, &draft, &self.settings, self.model_type)?;
        is_changed |=
            tokenizer.get_added_tokens_decoder() != self.tokenizer.get_added_tokens_decoder();
        warnings.extend(self.settings.misnumbered(&tokenizer));
        let json =
            if is_changed { tokenizer.to_string(false)?.into_bytes() } else { self.bytes.to_vec() };
        Ok(Reconciled { json, warnings })
    }

    /// `None` if the class reads the file as it is. An error is why the class cannot be followed.
    fn rebuild(&self, warnings: &mut Vec<String>) -> Result<Option<(Draft, Tokenizer)>, String> {
        const GARBLED: &str = "the class that transformers reads it with would garble text";
        let is_over_bytes = ["pre_tokenizer", "decoder"]
            .iter()
            .any(|step| self.json[step].to_string().contains("\"ByteLevel\""));
        let class = Class::choose(self.model_type, &self.settings);
        let recipe = match (class, self.tokenizer.get_model()) {
            (Class::Generic, _) => return Ok(None),
            // transformers knows of this one mistake, which many repositories have.
            (Class::Pieces(_), _) if is_over_bytes && Class::is_named_llama(&self.settings) => {
                return Ok(None);
            }
            (Class::Unknown(reason), _) => return Err(reason),
            (Class::Pieces(recipe) | Class::Bytes(recipe), ModelWrapper::BPE(_))
            | (Class::Unigram(recipe), ModelWrapper::Unigram(_))
            | (Class::Words(recipe), ModelWrapper::WordPiece(_)) => recipe,
            _ => return Err(GARBLED.to_owned()),
        };
        let mut draft = recipe(self.vocabulary(), &self.settings);
        draft.json["post_processor"] = self.json["post_processor"].clone();
        let finish = |draft: &Draft| {
            let finished = without_panics(|| draft.finish(&self.settings));
            finished.map_err(|error| format!("its class cannot be built ({error})"))
        };
        let mut rebuilt = finish(&draft)?;
        if self.is_garbled_by(&rebuilt) {
            return Err(GARBLED.to_owned());
        }
        if let Some(token) = self.displaced(&rebuilt) {
            warnings.push(format!(
                "transformers would give {token:?} the id of another token, since \
                 added_tokens_decoder lacks some that {TOKENIZER_FILE} has; all of them are kept"
            ));
            draft.json["added_tokens"] = self.json["added_tokens"].clone();
            rebuilt = finish(&draft)?;
        }
        Ok(Some((draft, rebuilt)))
    }

    fn vocabulary(&self) -> Vocabulary {
        let (model, normalizer) = (&self.json["model"], &self.json["normalizer"]);
        let mut steps =
            normalizer["normalizers"].as_array().into_iter().flatten().chain([normalizer]);
        Vocabulary {
            source: TOKENIZER_FILE,
            ids: model["vocab"].clone(),
            merges: model["merges"].clone(),
            unknown: model["unk_token"].as_str().map(str::to_owned),
            added: Vec::new(),
            character_map: steps.find(|step| step["type"] == "Precompiled").cloned(),
        }
    }

    /// Whether `rebuilt` gives a text ids that stand for another in the file, and so to the model.
    fn is_garbled_by(&self, rebuilt: &Tokenizer) -> bool {
        let spells = |tokenizer: &Tokenizer, text: &str| {
            let ids = tokenizer.encode(text, false);
            let read = ids.and_then(|ids| self.tokenizer.decode(ids.get_ids(), false));
            read.is_ok_and(|read| read.trim() == text)
        };
        // The file cannot read back a token that only the settings add.
        let added = rebuilt.get_added_vocabulary().get_vocab();
        let is_plain = |text: &&str| {
            !added
                .keys()
                .any(|token| text.contains(token) && self.tokenizer.token_to_id(token).is_none())
        };
        let mut probes = PROBES.into_iter().filter(is_plain);
        probes.any(|text| spells(&self.tokenizer, text) && !spells(rebuilt, text))
    }

    /// The first added token of the file that `rebuilt` has under an id which nothing states for it.
    fn displaced(&self, rebuilt: &Tokenizer) -> Option<String> {
        let is_displaced = |saved_id: u32, content: &str| {
            rebuilt.token_to_id(content).is_some_and(|id| {
                let stated = self.settings.numbered.get(&id);
                id != saved_id && stated.is_none_or(|token| token.content != content)
            })
        };
        let saved = self.tokenizer.get_added_tokens_decoder().into_iter();
        let displaced = saved.filter(|(id, token)| is_displaced(*id, &token.content));
        displaced.min_by_key(|(id, _)| *id).map(|(_, token)| excerpt(&token.content))
    }

    /// Returns whether the settings ask for the fix, and transformers would make it.
    fn fix_mistral_regex(&self, json: &mut Value) -> bool {
        let applies = self.settings.flag("fix_mistral_regex", false)
            && self.settings.is_from_before_version_5
            && matches!(self.model_type, "mistral" | "mistral3" | "ministral")
            && self.tokenizer.get_vocab_size(true) > TEKKEN_SIZE;
        let Some(words) = json.pointer_mut("/pre_tokenizer/pretokenizers/0").filter(|_| applies)
        else {
            return false;
        };
        *words = byte_level::words(TEKKEN_WORDS);
        true
    }
}

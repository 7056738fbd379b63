//! What `tokenizer_config.json` and its two forerunners say about a tokenizer.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokenizers::AddedToken;

use super::Draft;
use crate::{
    ModelError,
    checkpoint::{
        ADDED_TOKENS_FILE, CONFIG_FILE, Json, SPECIAL_TOKENS_FILE, SmallFiles,
        TOKENIZER_CONFIG_FILE,
    },
};

/// In the order in which transformers numbers those that the vocabulary lacks.
const SPECIAL_KEYS: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];
const LIST_KEYS: [&str; 2] = ["extra_special_tokens", "additional_special_tokens"];

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Added {
    pub(super) content: String,
    pub(super) special: bool,
    pub(super) normalized: Option<bool>,
    pub(super) single_word: bool,
    pub(super) lstrip: bool,
    pub(super) rstrip: bool,
}

impl Added {
    /// A special token is spelt as its text, or in full.
    fn special(value: &Value) -> Option<Self> {
        let token = match value {
            Value::String(content) => Self { content: content.clone(), ..Self::default() },
            other => Self::deserialize(other).ok()?,
        };
        Some(Self { special: true, ..token }).filter(|token| !token.content.is_empty())
    }
}

pub(super) struct Settings {
    json: Json,
    /// The added tokens whose ids are stated.
    pub(super) numbered: BTreeMap<u32, Added>,
}

impl Settings {
    pub(super) fn read(files: &SmallFiles) -> Result<Self, ModelError> {
        let mut json = files.optional_json(TOKENIZER_CONFIG_FILE)?;
        if let Some(class) = files.optional_json(CONFIG_FILE)?.remove("tokenizer_class") {
            json.entry("tokenizer_class").or_insert(class);
        }
        // Where this is present, it replaces both of the older files.
        if let Some(numbered) = json.remove("added_tokens_decoder") {
            return Ok(Self { numbered: typed(TOKENIZER_CONFIG_FILE, numbered)?, json });
        }
        json.extend(files.optional_json(SPECIAL_TOKENS_FILE)?);
        let ids: BTreeMap<String, u32> =
            typed(ADDED_TOKENS_FILE, files.optional_json(ADDED_TOKENS_FILE)?.into())?;
        let numbered =
            ids.into_iter().map(|(content, id)| (id, Added { content, ..Added::default() }));
        Ok(Self { json, numbered: numbered.collect() })
    }

    pub(super) fn class(&self) -> Option<&str> {
        self.json.get("tokenizer_class")?.as_str().map(|class| class.trim_end_matches("Fast"))
    }

    pub(super) fn names_own_code(&self) -> bool {
        self.json.get("auto_map").is_some_and(|map| !map.is_null())
    }

    pub(super) fn stated(&self, key: &str) -> Option<bool> {
        self.json.get(key)?.as_bool()
    }

    pub(super) fn flag(&self, key: &str, default: bool) -> bool {
        self.stated(key).unwrap_or(default)
    }

    /// The token under a key such as `eos_token`. Null there means none, and not the default.
    pub(super) fn special(&self, key: &str, defaults: &[(&str, &str)]) -> Option<Added> {
        let default =
            defaults.iter().find(|(its_key, _)| *its_key == key).map(|&(_, text)| text.into());
        Added::special(self.json.get(key).or(default.as_ref())?)
    }

    /// Each once, in the order in which they get their ids.
    pub(super) fn added_tokens(&self, draft: &Draft) -> Vec<AddedToken> {
        let named = SPECIAL_KEYS.iter().filter_map(|key| self.special(key, draft.defaults));
        let listed = LIST_KEYS.iter().filter_map(|key| self.json.get(*key)?.as_array()).flatten();
        let special: Vec<_> = named.chain(listed.filter_map(Added::special)).collect();
        let is_special: HashSet<_> = special.iter().map(|token| &token.content).collect();

        let mut seen = HashSet::new();
        let all = self.numbered.values().chain(&special).chain(&draft.added);
        let convert = |token: &Added| {
            let is_named = is_special.contains(&token.content);
            if is_named && draft.resets_special_tokens {
                return AddedToken::from(&token.content, true);
            }
            let special = token.special || is_named;
            AddedToken::from(&token.content, special)
                .normalized(token.normalized.unwrap_or(!special) && !draft.is_matched_raw)
                .single_word(token.single_word)
                .lstrip(token.lstrip)
                .rstrip(token.rstrip)
        };
        all.filter(|token| seen.insert(&token.content)).map(convert).collect()
    }
}

fn typed<T: DeserializeOwned>(file: &str, value: Value) -> Result<T, ModelError> {
    serde_path_to_error::deserialize(value).map_err(|error| ModelError::malformed(file, error))
}

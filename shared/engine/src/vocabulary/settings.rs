//! What `tokenizer_config.json` and its two forerunners say about a tokenizer.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tiltyard_domain::text::excerpt;
use tokenizers::{AddedToken, Tokenizer};

use crate::{
    ModelError,
    architecture::Architecture,
    checkpoint::{
        ADDED_TOKENS_FILE, CONFIG_FILE, Json, SPECIAL_TOKENS_FILE, SmallFiles,
        TOKENIZER_CONFIG_FILE, TOKENIZER_FILE,
    },
};

/// In the order in which transformers numbers those that the vocabulary lacks.
const SPECIAL_KEYS: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];
/// Further special tokens, as a list or by names of their own.
const EXTRA_KEY: &str = "extra_special_tokens";
/// The list's key before transformers 5.
const ADDITIONAL_KEY: &str = "additional_special_tokens";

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

    pub(super) fn to_library(&self) -> AddedToken {
        AddedToken::from(&self.content, self.special)
            .normalized(self.normalized.unwrap_or(!self.special))
            .single_word(self.single_word)
            .lstrip(self.lstrip)
            .rstrip(self.rstrip)
    }
}

impl From<AddedToken> for Added {
    fn from(token: AddedToken) -> Self {
        let AddedToken { content, special, normalized, single_word, lstrip, rstrip } = token;
        Self { content, special, normalized: Some(normalized), single_word, lstrip, rstrip }
    }
}

pub(super) struct Settings {
    json: Json,
    /// The added tokens whose ids are stated.
    pub(super) numbered: BTreeMap<u32, Added>,
    /// Whether `added_tokens_decoder` stated them, which replaces every other file's list.
    is_list_whole: bool,
    /// Of transformers, going by `config.json`.
    pub(super) is_from_before_version_5: bool,
}

impl Settings {
    pub(super) fn read(files: &SmallFiles) -> Result<Self, ModelError> {
        let (mut json, config) =
            (files.optional_json(TOKENIZER_CONFIG_FILE)?, files.optional_json(CONFIG_FILE)?);
        if let Some(class) = config.get("tokenizer_class")
            && json.get("tokenizer_class").is_none_or(Value::is_null)
        {
            json.insert("tokenizer_class".to_owned(), class.clone());
        }
        if files.has(TOKENIZER_FILE) {
            // Its own frame counts instead.
            json.retain(|key, _| key != "add_bos_token" && key != "add_eos_token");
        }
        if json.get(EXTRA_KEY).is_none_or(is_empty)
            && let Some(list) = json.shift_remove(ADDITIONAL_KEY)
        {
            json.insert(EXTRA_KEY.to_owned(), list);
        }
        let version = config.get("transformers_version").and_then(Value::as_str);
        let major = version.and_then(|version| version.split('.').next()?.parse::<u32>().ok());
        let whole_list = json.shift_remove("added_tokens_decoder");
        let mut settings = Self {
            json,
            numbered: BTreeMap::new(),
            is_list_whole: whole_list.is_some(),
            is_from_before_version_5: major.is_none_or(|major| major < 5),
        };
        match whole_list {
            Some(list) => settings.numbered = typed(TOKENIZER_CONFIG_FILE, list)?,
            None => settings.read_forerunners(files)?,
        }
        Ok(settings)
    }

    fn read_forerunners(&mut self, files: &SmallFiles) -> Result<(), ModelError> {
        self.json.extend(files.optional_json(SPECIAL_TOKENS_FILE)?);
        let ids: BTreeMap<String, u32> =
            typed(ADDED_TOKENS_FILE, files.optional_json(ADDED_TOKENS_FILE)?.into())?;
        let extra = self.list(EXTRA_KEY).unwrap_or_default();
        let extra = BTreeSet::from_iter(extra.into_iter().map(|token| token.content));
        let added =
            |content| Added { special: extra.contains(&content), content, ..Added::default() };
        self.numbered = ids.into_iter().map(|(content, id)| (id, added(content))).collect();
        Ok(())
    }

    /// Takes on the added tokens of a `tokenizer.json`, unless the settings have a whole list.
    pub(super) fn inherit(&mut self, saved: &Tokenizer) {
        if !self.is_list_whole {
            let tokens = saved.get_added_tokens_decoder().into_iter();
            self.numbered.extend(tokens.map(|(id, token)| (id, token.into())));
        }
    }

    /// Refuses the settings that change the ids in a way which a `tokenizer.json` cannot hold.
    pub(super) fn check(&self, architecture: &Architecture) -> Result<(), ModelError> {
        // A cross-encoder's texts are all typed, and typed text is split so anyway.
        let splitting =
            (!architecture.dimensions().is_bidirectional).then_some("split_special_tokens");
        for setting in splitting.into_iter().chain(["fast_tokenizer_files"]) {
            if let Some(value) = self.json.get(setting).filter(|value| !is_empty(value)) {
                return Err(ModelError::setting_in(TOKENIZER_CONFIG_FILE, setting, value));
            }
        }
        Ok(())
    }

    /// A warning, if a token did not get its stated id. The library numbers them in turn, whatever
    /// is stated, and transformers lets it.
    pub(super) fn misnumbered(&self, tokenizer: &Tokenizer) -> Option<String> {
        self.numbered.iter().find_map(|(&stated, Added { content, .. })| {
            let id = tokenizer.token_to_id(content).filter(|&id| id != stated)?;
            Some(format!(
                "the added token {:?} is stated to be {stated}, but is {id}, as in transformers",
                excerpt(content)
            ))
        })
    }

    pub(super) fn class(&self) -> Option<&str> {
        self.json.get("tokenizer_class")?.as_str().map(|class| class.trim_end_matches("Fast"))
    }

    pub(super) fn names_own_code(&self) -> bool {
        self.json
            .get("auto_map")
            .is_some_and(|map| map.is_array() || !map["AutoTokenizer"].is_null())
    }

    /// Whether the model is told which text of a pair each token is of, if the settings say.
    pub(super) fn gives_types(&self) -> Option<bool> {
        let inputs = self.json.get("model_input_names")?.as_array()?;
        Some(inputs.iter().any(|input| input == "token_type_ids"))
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

    /// The special tokens that have a key: the usual ones, then the class's own, then the model's.
    pub(super) fn named(&self, defaults: &[(&str, &str)]) -> Vec<Added> {
        let own_keys = self.json.keys().map(String::as_str).filter(|key| key.ends_with("_token"));
        let keys = SPECIAL_KEYS.into_iter().chain(defaults.iter().map(|&(key, _)| key));
        let extra = self.json.get(EXTRA_KEY).and_then(Value::as_object);
        let extra = extra.into_iter().flat_map(Json::values).filter_map(Added::special);
        keys.chain(own_keys).filter_map(|key| self.special(key, defaults)).chain(extra).collect()
    }

    /// The special tokens that have no key.
    pub(super) fn listed(&self) -> Vec<Added> {
        self.list(EXTRA_KEY).or_else(|| self.list(ADDITIONAL_KEY)).unwrap_or_default()
    }

    fn list(&self, key: &str) -> Option<Vec<Added>> {
        Some(self.json.get(key)?.as_array()?.iter().filter_map(Added::special).collect())
    }
}

/// Whether Python takes it for false.
fn is_empty(value: &Value) -> bool {
    [Value::Null, false.into(), json!([]), json!({})].contains(value)
}

fn typed<T: DeserializeOwned>(file: &str, value: Value) -> Result<T, ModelError> {
    serde_path_to_error::deserialize(value).map_err(|error| ModelError::malformed(file, error))
}

//! RoBERTa: BERT under other names, whose positions start after the padding token's number.

use serde::Deserialize;
use serde_json::json;

use super::{
    Head, Understood,
    bert::{EncoderSpec, Variant},
    config::{parse, with_defaults},
};
use crate::checkpoint::Json;

pub(super) fn understand(config: &Json, head: Head) -> Understood {
    #[derive(Deserialize)]
    struct Padding {
        pad_token_id: u16,
    }
    let config = &with_defaults(config, json!({"vocab_size": 50_265, "pad_token_id": 1}));
    let Padding { pad_token_id } = parse(config)?;
    let variant = Variant {
        trunk: "roberta",
        head: ["classifier.dense", "classifier.out_proj"],
        padding: Some(pad_token_id.into()),
    };
    Ok(Box::new(EncoderSpec::new(config, head, variant)?))
}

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
    let Padding { pad_token_id } = parse(&with_defaults(config, json!({"pad_token_id": 1})))?;
    let variant = Variant {
        trunk: "roberta",
        head: ["classifier.dense", "classifier.out_proj"],
        padding: Some(pad_token_id.into()),
    };
    Ok(Box::new(EncoderSpec::new(config, head, variant)?))
}

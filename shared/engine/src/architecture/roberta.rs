//! RoBERTa: BERT under other names, whose positions start after the padding token's number.

use serde::Deserialize;
use serde_json::json;

use super::{
    Head, Understood,
    config::{invalid, parse, with_defaults},
    encoder::EncoderSpec,
};
use crate::checkpoint::Json;

pub(super) fn understand(config: &Json, head: Head) -> Understood {
    #[derive(Deserialize)]
    struct Padding {
        pad_token_id: u16,
    }
    let config = &with_defaults(config, json!({"vocab_size": 50_265, "pad_token_id": 1}));
    let Padding { pad_token_id } = parse(config)?;
    let mut encoder = EncoderSpec::plain(config, head)?;
    encoder.trunk = "roberta";
    encoder.head = ["classifier.dense", "classifier.out_proj"];
    encoder.padding = Some(pad_token_id.into());
    encoder.context = encoder.context.saturating_sub(usize::from(pad_token_id) + 1);
    if encoder.context == 0 {
        return Err(invalid("pad_token_id leaves none of max_position_embeddings"));
    }
    Ok(Box::new(encoder))
}

//! DeBERTa-v2 and v3: BERT whose attention knows how far apart two tokens are.

use serde::Deserialize;
use serde_json::json;

use super::{
    Head, Understood,
    config::{Size, activation, flag, invalid, parse, require, with_defaults},
    encoder::{ConvolutionSpec, EncoderSpec, RelativeSpec},
};
use crate::checkpoint::Json;

/// A size of which less than 1 means none.
type Optional = i16;

#[derive(Deserialize)]
struct Config {
    hidden_size: Size,
    num_attention_heads: Size,
    pos_att_type: Option<Names>,
    norm_rel_ebd: Names,
    max_relative_positions: Optional,
    position_buckets: Optional,
    conv_kernel_size: Optional,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a list of names, or names with | between them")]
enum Names {
    Joined(String),
    Listed(Vec<String>),
}

impl Names {
    fn has(&self, wanted: &str) -> bool {
        match self {
            Self::Joined(all) => {
                all.split('|').any(|name| name.trim().eq_ignore_ascii_case(wanted))
            }
            Self::Listed(all) => all.iter().any(|name| name == wanted),
        }
    }
}

pub(super) fn understand(json: &Json, head: Head) -> Understood {
    let defaults = json!({
        "vocab_size": 128_100, "hidden_size": 1536, "intermediate_size": 6144,
        "num_hidden_layers": 24, "num_attention_heads": 24, "type_vocab_size": 0,
        "layer_norm_eps": 1e-7, "position_biased_input": true, "pooler_hidden_act": "gelu",
        "norm_rel_ebd": "none", "max_relative_positions": -1, "position_buckets": -1,
        "conv_kernel_size": 0, "conv_act": "tanh",
    });
    let mut json = with_defaults(json, defaults);
    if json["type_vocab_size"] == 0 {
        json["type_vocab_size"].take();
    }
    let (config, mut encoder): (Config, _) = (parse(&json)?, EncoderSpec::plain(&json, head)?);
    let hidden = config.hidden_size.0;
    require(&json, "embedding_size", &[hidden.into()])?;
    require(&json, "pooler_hidden_size", &[hidden.into()])?;
    require(&json, "attention_head_size", &[(hidden / config.num_attention_heads.0).into()])?;
    require(&json, "conv_groups", &[1.into()])?;

    encoder.trunk = "deberta";
    encoder.qkv = ["query_proj", "key_proj", "value_proj"];
    encoder.head = ["pooler.dense", "classifier"];
    encoder.pooler_activation = activation(&json, "pooler_hidden_act")?;
    encoder.has_positions = flag(&json, "position_biased_input")?;
    let terms =
        ["c2p", "p2c"].map(|it| config.pos_att_type.as_ref().is_some_and(|all| all.has(it)));
    encoder.score_terms += terms.iter().filter(|&&is_on| is_on).count();
    let given = |size: Optional| usize::try_from(size).ok().filter(|&size| size > 0);
    if flag(&json, "relative_attention")? {
        encoder.relative = Some(RelativeSpec {
            terms,
            reach: given(config.max_relative_positions).unwrap_or(encoder.context),
            buckets: given(config.position_buckets),
            has_norm: config.norm_rel_ebd.has("layer_norm"),
            shares_projections: flag(&json, "share_att_key")?,
        });
    }
    if let Some(taps) = given(config.conv_kernel_size) {
        if taps.is_multiple_of(2) {
            return Err(invalid("conv_kernel_size must be odd"));
        }
        encoder.convolution =
            Some(ConvolutionSpec { taps, activation: activation(&json, "conv_act")? });
    }
    Ok(Box::new(encoder))
}

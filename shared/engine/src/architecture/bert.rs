//! BERT: the plain encoder.

use super::{Head, Understood, encoder::EncoderSpec};
use crate::checkpoint::Json;

pub(super) fn understand(config: &Json, head: Head) -> Understood {
    Ok(Box::new(EncoderSpec::plain(config, head)?))
}

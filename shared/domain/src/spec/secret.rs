//! A credential that cannot be printed or serialized by accident.

use std::fmt;

/// The Hub's tokens have 34 characters after their prefix; its field names have far fewer.
const TOKEN_MIN_CHARS: usize = 20;
const TOKEN_PREFIX: &str = "hf_";

#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    const MAX_BYTES: usize = 1024;

    /// `None` for a blank. The error does not repeat the text.
    pub fn parse(text: &str) -> Result<Option<Self>, String> {
        let text = text.trim();
        if text.len() > Self::MAX_BYTES || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("is not a token; copy it again, with nothing around it".to_owned());
        }
        Ok((!text.is_empty()).then(|| Self(text.to_owned())))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(redacted)")
    }
}

/// Messages quote what was written, which may be a token in the wrong place.
pub fn redact(message: &str) -> String {
    let parts = message.split(TOKEN_PREFIX).enumerate().map(|(index, part)| {
        let rest = part.trim_start_matches(|c: char| c.is_ascii_alphanumeric());
        if index > 0 && part.len() - rest.len() >= TOKEN_MIN_CHARS {
            format!("…{rest}")
        } else {
            part.to_owned()
        }
    });
    parts.collect::<Vec<_>>().join(TOKEN_PREFIX)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_message_loses_its_token_and_nothing_else(
            before in "(hf_token|hf_|[ é:\"]){0,4}",
            token in "[A-Za-z]{34}",
            after in "([ é:\"](hf_auth_token)?){0,4}",
        ) {
            prop_assert_eq!(redact(&format!("{before}hf_{token}{after}")), format!("{before}hf_…{after}"));
        }
    }
}

//! The text of a file that a person saved.

use std::borrow::Cow;

#[derive(Debug, thiserror::Error)]
#[error("it is neither UTF-8 nor UTF-16 text; save it as UTF-8")]
pub struct NotText;

/// A byte order mark overrides UTF-8, as PowerShell and Notepad need.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, NotText> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed || text.contains('\0') { Err(NotText) } else { Ok(text) }
}

//! What travels with a request to a predictor, besides its body.

use base64::{Engine, prelude::BASE64_STANDARD};
use prost::Message;
use reqwest::header::HeaderValue;
use tiltyard_domain::spec::Settings;
use tiltyard_wire::events;

/// The submission's settings. In a header, they leave a client's body as it was sent.
pub const SETTINGS: &str = "tiltyard-settings";
/// Whose recent prompts the request may reuse.
pub const CACHE_SCOPE: &str = "tiltyard-cache-scope";
/// With the value [`BACKGROUND`], it asks a predictor to serve everyone else first.
pub const PRIORITY: &str = "tiltyard-priority";
pub const BACKGROUND: &str = "background";

pub(crate) fn encode_settings(settings: &Settings) -> HeaderValue {
    let text = BASE64_STANDARD.encode(events::Settings::from(settings).encode_to_vec());
    text.try_into().expect("base64 is plain ASCII")
}

pub fn decode_settings(header: &HeaderValue) -> Option<Settings> {
    events::Settings::decode(&*BASE64_STANDARD.decode(header).ok()?).ok()?.read()
}

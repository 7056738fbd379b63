//! OpenAI's protocol: the requests that clients send us, and the answers that other servers give.

mod options;
mod other_fields;
pub(crate) mod response;

pub use self::options::Options;

//! OpenAI's protocol: the requests that clients send us, and the answers that other servers give.

mod messages;
mod options;
mod other_fields;
pub(crate) mod response;

pub use self::{
    messages::{Turn, to_chat},
    options::Options,
};

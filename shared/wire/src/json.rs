//! JSON forms of the fields that `build.rs` lists.

use serde::{Serialize, Serializer};

use crate::{arena, events, experiments, from_proto_time, status};

/// `STATUS_DEPLOYED` is `deployed`: the name less its enum's prefix, in lower case.
pub fn word(proto_name: &str) -> String {
    proto_name.split_once('_').map_or(proto_name, |(_, word)| word).to_lowercase()
}

macro_rules! enum_as_word {
    ($($function:ident: $enum:ty),*) => {$(
        pub(crate) fn $function<S: Serializer>(
            number: &(impl Copy + Into<Option<i32>>),
            json: S,
        ) -> Result<S::Ok, S::Error> {
            let value = (*number).into().and_then(|number| <$enum>::try_from(number).ok());
            value.map(|value| word(value.as_str_name())).serialize(json)
        }
    )*};
}
enum_as_word!(stage: events::Stage, fault: events::Fault, status: status::Status, board: arena::Board);
enum_as_word!(phase: experiments::Phase, outcome: experiments::Outcome, standing: experiments::Standing);

/// In capitals, as Chaiverse's logs have it.
pub(crate) fn level<S: Serializer>(number: &i32, json: S) -> Result<S::Ok, S::Error> {
    let level = status::Level::try_from(*number).ok();
    level.map(|level| word(level.as_str_name()).to_uppercase()).serialize(json)
}

/// With `+00:00`, since Python before 3.11 does not read `Z`.
pub(crate) fn time<S: Serializer>(
    time: &Option<prost_types::Timestamp>,
    json: S,
) -> Result<S::Ok, S::Error> {
    from_proto_time(*time).map(|time| time.to_string().replace('Z', "+00:00")).serialize(json)
}

pub(crate) fn seconds<S: Serializer>(
    span: &Option<prost_types::Duration>,
    json: S,
) -> Result<S::Ok, S::Error> {
    span.map(|span| span.seconds as f64 + f64::from(span.nanos) / 1e9).serialize(json)
}

pub(crate) fn words<S: Serializer>(
    list: &Option<events::StoppingWords>,
    json: S,
) -> Result<S::Ok, S::Error> {
    list.as_ref().map(|list| &list.words).serialize(json)
}

pub(crate) fn unless_zero<S: Serializer>(count: &u32, json: S) -> Result<S::Ok, S::Error> {
    Some(count).filter(|&&count| count > 0).serialize(json)
}

//! The messages of `proto/`, and their conversions to and from the domain.
//!
//! Every message also serializes as the JSON that the command line prints: field names as in the
//! `.proto` files, enums as words, and null for what is unset.

mod chat;
mod experiment;
mod fact;
pub mod json;
mod judge;
mod record;
mod report;
mod schema;
mod scores;
mod spec;
mod time;
mod transcript;
mod votes;

pub use self::{
    fact::{DecodeError, decode_fact, encode_fact},
    generated::{
        admin::v1 as admin, arena::v1 as arena, events::v1 as events,
        experiments::v1 as experiments, gateway::v1 as gateway, internal::v1 as internal,
        status::v1 as status,
    },
    time::{from_proto_time, to_proto_time},
    transcript::PlayedChat,
};

/// For gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The full names of the plain numbers that JSON shows as null while they are 0.
pub const NULL_WHEN_ZERO: &[&str] = include!(concat!(env!("OUT_DIR"), "/null_when_zero.rs"));

#[allow(clippy::all, clippy::too_many_lines, clippy::unwrap_used, unreachable_pub)]
mod generated {
    pub mod events {
        pub mod v1 {
            tonic::include_proto!("tiltyard.events.v1");
        }
    }
    pub mod experiments {
        pub mod v1 {
            tonic::include_proto!("tiltyard.experiments.v1");
        }
    }
    pub mod status {
        pub mod v1 {
            tonic::include_proto!("tiltyard.status.v1");
        }
    }
    pub mod gateway {
        pub mod v1 {
            tonic::include_proto!("tiltyard.gateway.v1");
        }
    }
    pub mod internal {
        pub mod v1 {
            tonic::include_proto!("tiltyard.internal.v1");
        }
    }
    pub mod arena {
        pub mod v1 {
            tonic::include_proto!("tiltyard.arena.v1");
        }
    }
    pub mod admin {
        pub mod v1 {
            tonic::include_proto!("tiltyard.admin.v1");
        }
    }
}

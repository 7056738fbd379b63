//! What answers for a submission: weights, an endpoint, or a blend of other submissions.

use serde::Serialize;

use super::{EndpointAddress, GivenParams, Source};
use crate::{
    id::SubmissionId,
    prompt::{FormatterChoice, Templates},
};

#[derive(Debug, Clone, PartialEq)]
pub enum Kind {
    Weights(Checkpoint),
    Endpoint(EndpointAddress),
    Blend(Vec<Member>),
}

/// A whole model, or a LoRA adapter for one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Checkpoint {
    pub source: Source,
    pub revision: Option<String>,
    /// In place of the base that an adapter names.
    pub base: Option<Source>,
}

/// A submission in a blend, with the settings in which the blend differs from it.
#[derive(Debug, Clone, PartialEq)]
pub struct Member {
    pub id: SubmissionId,
    pub formatter: FormatterChoice,
    pub generation: GivenParams,
}

/// Those settings as they were written.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Override {
    pub formatter: Templates,
    pub generation_params: GivenParams,
}

impl Kind {
    /// For people. A blend goes by its members.
    pub fn name(&self) -> String {
        match self {
            Self::Weights(checkpoint) => checkpoint.source.to_string(),
            Self::Endpoint(address) => address.model.clone(),
            Self::Blend(members) => {
                Vec::from_iter(members.iter().map(|member| member.id.as_str())).join(", ")
            }
        }
    }

    /// What its id and its `model_group` start with.
    pub fn short_name(&self) -> &str {
        match self {
            Self::Weights(checkpoint) => checkpoint.source.short_name(),
            Self::Endpoint(address) => &address.model,
            Self::Blend(_) => "blend",
        }
    }

    pub fn checkpoint(&self) -> Option<&Checkpoint> {
        if let Self::Weights(checkpoint) = self { Some(checkpoint) } else { None }
    }

    pub fn endpoint(&self) -> Option<&EndpointAddress> {
        if let Self::Endpoint(address) = self { Some(address) } else { None }
    }

    pub fn is_blend(&self) -> bool {
        matches!(self, Self::Blend(_))
    }

    /// Empty unless it is a blend.
    pub fn members(&self) -> &[Member] {
        if let Self::Blend(members) = self { members } else { &[] }
    }
}

impl From<Source> for Checkpoint {
    fn from(source: Source) -> Self {
        Self { source, revision: None, base: None }
    }
}

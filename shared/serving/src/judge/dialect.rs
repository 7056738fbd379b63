//! The form of request that one server takes, which is learnt from its answers.

use serde_json::{Value, json};

use crate::openai::response::{Completion, Ending, Refusal};

/// How many tokens an answer may have.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Room {
    /// A few sentences and a verdict. It keeps a model that repeats itself from doing so for long.
    #[default]
    Brief = 400,
    Wordy = 4096,
    Thinking = 16_384,
}

/// The parameter that states the room, in the order in which they are tried.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Limit {
    #[default]
    MaxTokens,
    MaxCompletionTokens,
    Unstated,
}

impl Limit {
    fn parameter(self) -> Option<&'static str> {
        match self {
            Self::MaxTokens => Some("max_tokens"),
            Self::MaxCompletionTokens => Some("max_completion_tokens"),
            Self::Unstated => None,
        }
    }
}

/// Each field only ever grows, so asking again must come to an end.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Dialect {
    room: Room,
    limit: Limit,
    omits_temperature: bool,
    omits_system_role: bool,
}

impl Dialect {
    pub(super) fn request(self, model: &str, instructions: &str, case: &str) -> Value {
        let messages = if self.omits_system_role {
            json!([{"role": "user", "content": format!("{instructions}\n\n{case}")}])
        } else {
            json!([{"role": "system", "content": instructions}, {"role": "user", "content": case}])
        };
        let mut request = json!({"model": model, "messages": messages});
        if !self.omits_temperature {
            request["temperature"] = 0.into();
        }
        if let Some(parameter) = self.limit.parameter() {
            request[parameter] = (self.room as u32).into();
        }
        request
    }

    /// `None` if the answer is whole, or has had all the room that it can get.
    pub(super) fn with_room_for(self, completion: &Completion) -> Option<Self> {
        let room = match self.room {
            _ if completion.ending != Ending::OutOfRoom || self.limit == Limit::Unstated => None,
            Room::Brief => Some(Room::Wordy),
            Room::Wordy => completion.has_thought.then_some(Room::Thinking),
            Room::Thinking => None,
        };
        room.map(|room| Self { room, ..self })
    }

    /// `None` if the refusal is about nothing that can be changed.
    pub(super) fn avoiding(self, refusal: &Refusal) -> Option<Self> {
        if !refusal.is_about_the_request() {
            return None;
        }
        let names_the_limit = self.limit.parameter().is_some_and(|name| refusal.mentions(name));
        // Servers have many words for a limit that is more than their model has.
        let may_be_too_roomy = self.room > Room::Brief && self.limit != Limit::Unstated;
        Some(if !self.omits_temperature && refusal.mentions("temperature") {
            Self { omits_temperature: true, ..self }
        } else if self.limit == Limit::MaxTokens && refusal.mentions("max_completion_tokens") {
            Self { limit: Limit::MaxCompletionTokens, ..self }
        } else if names_the_limit || may_be_too_roomy {
            Self { limit: Limit::Unstated, ..self }
        } else if !self.omits_system_role && refusal.mentions("system") {
            Self { omits_system_role: true, ..self }
        } else {
            return None;
        })
    }

    /// Questions that are asked at once may each have learnt something.
    pub(super) fn merge(&mut self, other: Self) {
        self.room = self.room.max(other.room);
        self.limit = self.limit.max(other.limit);
        self.omits_temperature |= other.omits_temperature;
        self.omits_system_role |= other.omits_system_role;
    }
}

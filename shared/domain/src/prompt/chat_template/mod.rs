//! A model's own chat template, and how a persona and a history become the messages that it takes.

mod jinja;

use std::{collections::BTreeMap, time::SystemTime};

pub use self::jinja::TemplateError;
use self::jinja::{Jinja, Message};
use super::{Content, Text};

const SYSTEM: &str = "system";
const USER: &str = "user";
const ASSISTANT: &str = "assistant";

#[derive(Debug)]
pub struct ChatTemplate {
    jinja: Jinja,
    takes_system: bool,
    /// Whether the bot may speak first, and anyone twice in a row.
    takes_any_order: bool,
}

impl ChatTemplate {
    /// Tries the template on short chats, to learn what it accepts. `special_tokens` has
    /// `bos_token` and the like; `clock` is for templates that tell the date.
    pub fn new(
        source: &str,
        special_tokens: BTreeMap<String, String>,
        clock: fn() -> SystemTime,
    ) -> Result<Self, TemplateError> {
        let jinja = Jinja::compile(source, special_tokens, clock)?;
        probe(&jinja, &[USER, ASSISTANT, USER])?;
        let takes_system = probe(&jinja, &[SYSTEM, USER]).is_ok();
        let opening = if takes_system { &[SYSTEM][..] } else { &[] };
        let takes_any_order = [&[ASSISTANT][..], &[ASSISTANT, ASSISTANT, USER, USER]]
            .iter()
            .all(|roles| probe(&jinja, &[opening, roles].concat()).is_ok());
        Ok(Self { jinja, takes_system, takes_any_order })
    }

    /// A short exchange, to show the markup that the model was tuned on.
    pub fn example(&self) -> Result<Text, TemplateError> {
        self.jinja.render(&samples(&[USER, ASSISTANT, USER]))
    }

    /// How chats are bent to suit the template.
    pub fn warnings(&self) -> Vec<String> {
        let messages = samples(&[USER, ASSISTANT, USER]);
        let reads_words = self.example().map(String::from) != self.jinja.render_unmarked(&messages);
        let thinks = self.example().is_ok_and(|text| text.trim_end().ends_with("<think>"));
        [
            (!self.takes_system, "has no system turn, so the memory opens the first user turn"),
            (
                !self.takes_any_order,
                "demands turns that alternate, the user's first, so a user turn is put before a \
                 bot's greeting and consecutive turns of one speaker are joined",
            ),
            (reads_words, "rewrites or measures messages, which works only in part here"),
            (thinks, "opens each reply with <think>, so the reply will be thoughts, not an answer"),
        ]
        .into_iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, warning)| format!("the model's chat template {warning}"))
        .collect()
    }

    pub(super) fn render(
        &self,
        content: Content<'_>,
        max_bytes: usize,
    ) -> Result<Text, TemplateError> {
        let turns = content.turns.iter().map(|turn| turn.text);
        if turns.chain([content.memory, content.prompt]).map(str::len).sum::<usize>() > max_bytes {
            return Err(TemplateError::Exhausted);
        }
        self.jinja.render(&self.messages(content))
    }

    fn messages(&self, Content { memory, prompt, turns }: Content<'_>) -> Vec<Message> {
        let persona: Vec<_> =
            [memory, prompt].into_iter().filter(|part| !part.is_empty()).collect();
        let mut messages = Vec::new();
        if !persona.is_empty() {
            let role = if self.takes_system { SYSTEM } else { USER };
            messages.push(Message { role, content: persona.join("\n\n") });
        }
        let needs_user = turns.first().is_none_or(|turn| !turn.from_user && !self.takes_any_order);
        if needs_user && messages.last().is_none_or(|last| last.role != USER) {
            messages.push(Message { role: USER, content: String::new() });
        }
        for (index, turn) in turns.iter().enumerate() {
            let role = if turn.from_user { USER } else { ASSISTANT };
            match messages.last_mut() {
                Some(last) if last.role == role && (index == 0 || !self.takes_any_order) => {
                    last.content.extend(["\n\n", turn.text]);
                }
                _ => messages.push(Message { role, content: turn.text.to_owned() }),
            }
        }
        messages
    }
}

fn samples(roles: &[&'static str]) -> Vec<Message> {
    let message = |(index, &role)| Message { role, content: format!("Sample number {index}.") };
    roles.iter().enumerate().map(message).collect()
}

/// Some templates refuse a role, and others skip it in silence.
fn probe(jinja: &Jinja, roles: &[&'static str]) -> Result<(), TemplateError> {
    let messages = samples(roles);
    let text = jinja.render(&messages)?.to_lowercase();
    let has_all = messages.iter().all(|message| text.contains(&message.content.to_lowercase()));
    if has_all { Ok(()) } else { Err(TemplateError::LosesMessages) }
}

#[cfg(test)]
mod tests;

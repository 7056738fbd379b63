//! A model's own chat template, and how a persona and a history become the messages that it takes.

mod jinja;
mod marks;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::SystemTime,
};

pub use self::jinja::TemplateError;
use self::jinja::{Ending, Jinja, Message};
use super::{Content, Text, Turn};
use crate::thoughts::to_skip_thinking;

const SYSTEM: &str = "system";
const USER: &str = "user";
const ASSISTANT: &str = "assistant";
const END_OF_THOUGHTS: &str = "</think>";
const UNTHINKING: Ending = Ending::Open { thinks: false };

/// What a template needs to know of its tokenizer.
#[derive(Debug, Clone, Default)]
pub struct SpecialTokens {
    /// `bos_token` and the like.
    pub named: BTreeMap<String, String>,
    /// The characters that a control token can start with.
    pub initials: BTreeSet<char>,
}

#[derive(Debug, Clone)]
pub struct ChatTemplate {
    jinja: Jinja,
    control_initials: BTreeSet<char>,
    takes_system: bool,
    takes_bot_first: bool,
    takes_bot_alone: bool,
    /// Whether anyone may speak twice in a row.
    takes_repeats: bool,
    /// Whether it takes a reply apart at [`END_OF_THOUGHTS`].
    splits_thoughts: bool,
    /// Whether it asks for thoughts before a reply.
    thinks: bool,
    /// For a template that cannot be told not to: what ends the thoughts before they begin.
    skip_thinking: &'static str,
}

impl ChatTemplate {
    /// Tries the template on short chats, to learn what it accepts. `clock` is for templates that
    /// tell the date.
    pub fn new(
        source: &str,
        special_tokens: SpecialTokens,
        clock: fn() -> SystemTime,
    ) -> Result<Self, TemplateError> {
        let jinja = Jinja::compile(source, special_tokens.named, clock)?;
        probe(&jinja, &[USER, ASSISTANT, USER])?;
        let takes_system = probe(&jinja, &[SYSTEM, USER]).is_ok();
        let opening = if takes_system { &[SYSTEM][..] } else { &[] };
        let takes = |roles: &[&'static str]| probe(&jinja, &[opening, roles].concat()).is_ok();
        Ok(Self {
            control_initials: special_tokens.initials,
            takes_system,
            takes_bot_first: takes(&[ASSISTANT, USER]),
            takes_bot_alone: takes(&[ASSISTANT]),
            takes_repeats: takes(&[USER, USER, ASSISTANT, ASSISTANT, USER]),
            splits_thoughts: splits_thoughts(&jinja),
            thinks: false,
            skip_thinking: (jinja.render(&samples(&[USER]), UNTHINKING))
                .map_or("", |prompt| to_skip_thinking(&prompt)),
            jinja,
        })
    }

    /// The same template, which lets the model think before it answers.
    pub fn with_thinking(&self) -> Self {
        Self { thinks: true, ..self.clone() }
    }

    /// Whether [`Self::with_thinking`] makes any difference.
    pub fn can_think(&self) -> bool {
        self.with_thinking().example() != self.example()
    }

    /// What is added to the template's own prompt while thinking is off.
    pub fn skip_thinking(&self) -> &'static str {
        self.skip_thinking
    }

    /// A short exchange, to show the markup that the model was tuned on.
    pub fn example(&self) -> Result<Text, TemplateError> {
        self.run(&samples(&[USER, ASSISTANT, USER]), Ending::Open { thinks: self.thinks })
    }

    /// How chats are bent to suit the template.
    pub fn warnings(&self) -> Vec<String> {
        [
            (!self.takes_system, "has no system turn, so the memory opens the first user turn"),
            (
                !self.takes_bot_first || !self.takes_repeats,
                "demands turns that alternate, the user's first, so a user turn may be put before a \
                 bot's greeting and consecutive turns of one speaker joined",
            ),
            (
                !self.thinks && !self.skip_thinking.is_empty(),
                "cannot turn thinking off, so each prompt ends with empty thoughts; set \
                 enable_thinking to let the model think",
            ),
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
        let turns = content.turns.iter().map(|turn| turn.text).chain(content.reply);
        if turns.chain([content.memory, content.prompt]).map(str::len).sum::<usize>() > max_bytes {
            return Err(TemplateError::Exhausted);
        }
        let ending = if content.reply.is_some() {
            Ending::Closed
        } else {
            Ending::Open { thinks: self.thinks }
        };
        self.run(&self.messages(content), ending)
    }

    /// Marks on every typed character keep a template from matching words, such as `</think>`. Where
    /// that changes the text, only the characters that could start a control token are marked.
    fn run(&self, messages: &[Message], ending: Ending) -> Result<Text, TemplateError> {
        let is_visible = |c: char| !c.is_whitespace();
        let suffix = if ending == UNTHINKING { self.skip_thinking } else { "" };
        let render =
            |messages: &[Message]| self.jinja.render(messages, ending).map(|it| it + suffix);
        let with_marks = |mark: &dyn Fn(&Message) -> String| {
            let marked = messages.iter().map(|message| Message {
                role: message.role,
                name: message.name.as_ref().map(|name| marks::mark(name, is_visible)),
                content: mark(message),
            });
            render(&Vec::from_iter(marked)).map(|text| marks::read(&text))
        };
        let exact = render(messages)?;
        match with_marks(&|message| marks::mark(&message.content, is_visible)) {
            Ok(text) if *text == exact => Ok(text),
            _ => with_marks(&|message| self.mark_initials(message)),
        }
    }

    fn mark_initials(&self, Message { role, content, .. }: &Message) -> String {
        let mark = |text| marks::mark(text, |c| self.control_initials.contains(&c));
        match content.split_once(END_OF_THOUGHTS) {
            // The template takes this tag out, and its mark would stay behind on other text.
            Some((thoughts, answer)) if *role == ASSISTANT && self.splits_thoughts => {
                [&mark(thoughts), END_OF_THOUGHTS, &mark(answer)].concat()
            }
            _ => mark(content),
        }
    }

    fn messages(&self, Content { memory, prompt, turns, reply }: Content<'_>) -> Vec<Message> {
        let persona: Vec<_> =
            [memory, prompt].into_iter().filter(|part| !part.is_empty()).collect();
        let mut messages = Vec::new();
        if !persona.is_empty() {
            let role = if self.takes_system { SYSTEM } else { USER };
            messages.push(Message { role, name: None, content: persona.join("\n\n") });
        }
        let has_user = turns.iter().any(|turn| turn.from_user);
        let takes_greeting = if has_user { self.takes_bot_first } else { self.takes_bot_alone };
        let needs_user = turns.first().is_none_or(|turn| !turn.from_user && !takes_greeting);
        if needs_user && messages.last().is_none_or(|last| last.role != USER) {
            messages.push(Message { role: USER, name: None, content: String::new() });
        }
        let reply = reply.map(|text| Turn { from_user: false, name: None, text });
        for (index, turn) in turns.iter().chain(&reply).enumerate() {
            let role = if turn.from_user { USER } else { ASSISTANT };
            match messages.last_mut() {
                Some(last) if last.role == role && (index == 0 || !self.takes_repeats) => {
                    last.content.extend(["\n\n", turn.text]);
                }
                _ => messages.push(Message {
                    role,
                    name: turn.name.map(str::to_owned),
                    content: turn.text.to_owned(),
                }),
            }
        }
        messages
    }
}

fn samples(roles: &[&'static str]) -> Vec<Message> {
    let message =
        |(index, &role)| Message { role, name: None, content: format!("Sample number {index}.") };
    roles.iter().enumerate().map(message).collect()
}

fn splits_thoughts(jinja: &Jinja) -> bool {
    let (mut messages, reply) =
        (samples(&[USER, ASSISTANT, USER]), format!("<think>\nHm.\n\n{END_OF_THOUGHTS}Yes."));
    messages[1].content.clone_from(&reply);
    jinja.render(&messages, UNTHINKING).is_ok_and(|text| !text.contains(&reply))
}

/// Some templates refuse a role, and others skip it in silence.
fn probe(jinja: &Jinja, roles: &[&'static str]) -> Result<(), TemplateError> {
    let messages = samples(roles);
    let text = jinja.render(&messages, UNTHINKING)?.to_lowercase();
    let has_all = messages.iter().all(|message| text.contains(&message.content.to_lowercase()));
    if has_all { Ok(()) } else { Err(TemplateError::LosesMessages) }
}

#[cfg(test)]
mod tests;

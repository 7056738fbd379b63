//! `--chats` and `--card`, for every command that takes them.

use std::{
    fs::File,
    io::Read,
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use tiltyard_domain::{arena::conversations::Conversation, chat::ChatRequest, text::size};
use tiltyard_formats::chats::{self, Card, FILE_MAX_BYTES};

use crate::output::note;

#[derive(Default, clap::Args)]
pub(crate) struct ChatFiles {
    /// Your chats, as JSON Lines or an array: OpenAI's `messages`, ShareGPT, TRL's `prompt`, or
    /// the form of examples/conversations.jsonl
    #[arg(long, visible_alias = "conversations", value_name = "FILE")]
    chats: Option<PathBuf>,
    /// A character card, as JSON or PNG, whom the bot plays in every chat
    #[arg(long, value_name = "FILE")]
    card: Option<PathBuf>,
}

/// For a command that has one chat.
#[derive(clap::Args)]
pub(crate) struct OneChat {
    #[arg(long, default_value = "Bot", conflicts_with_all = ["chats", "card"])]
    bot_name: String,
    /// Who the bot is
    #[arg(long, default_value = "A friendly companion who likes a good conversation.", conflicts_with_all = ["chats", "card"])]
    memory: String,
    #[command(flatten)]
    files: ChatFiles,
    /// Which chat of the file, from 1 [default: the first, or for a battle any]
    #[arg(long, requires = "chats")]
    number: Option<NonZeroUsize>,
}

impl ChatFiles {
    /// Empty if neither file is given. `select` sees the chats before the card has changed them.
    pub(super) fn read(
        &self,
        needs_truths: bool,
        select: fn(Vec<Conversation>) -> Vec<Conversation>,
    ) -> anyhow::Result<Vec<Conversation>> {
        let (chats, card) = (self.chats()?, self.card()?);
        let without_truth = match chats.as_ref().zip(self.chats.as_ref()) {
            Some((chats, path)) => (chats.iter().position(|chat| chat.truth.is_none()))
                .map(|index| format!("chat {} of {}", index + 1, path.display())),
            None => card.is_some().then(|| "a card alone".to_owned()),
        };
        if let Some(which) = without_truth.filter(|_| needs_truths) {
            bail!(
                "{which} has no truth, which the persona judge needs; give --chats in which each has one, such as \
                 \"truth\": \"I run a bakery.\", or choose another judge, or leave --chats and --card out"
            );
        }
        Ok(match (chats.map(select), card) {
            (Some(chats), Some(card)) => {
                let own = chats.iter().filter(|it| !it.chat.persona().is_empty()).count();
                if own > 0 {
                    note(&format!(
                        "The card takes the place of the system message in {own} chats."
                    ));
                }
                card.cast_all(chats)
            }
            (None, Some(card)) => card.openings(),
            (chats, None) => chats.unwrap_or_default(),
        })
    }

    fn chats(&self) -> anyhow::Result<Option<Vec<Conversation>>> {
        self.chats.as_deref().map(|path| read_file(path, chats::read)).transpose()
    }

    fn card(&self) -> anyhow::Result<Option<Card>> {
        self.card.as_deref().map(|path| read_file(path, Card::read)).transpose()
    }
}

impl OneChat {
    /// Its history is empty unless it is from a file. The card is still to be cast, once the user
    /// has spoken. Without a number, `draw` picks the chat.
    pub(super) fn read(self, draw: usize) -> anyhow::Result<(ChatRequest, Option<Card>)> {
        let Self { bot_name, memory, files, number } = self;
        let chat = match files.chats()? {
            None => ChatRequest { bot_name, memory, ..ChatRequest::default() },
            Some(mut all) => {
                let (count, at) = (all.len(), number.map_or(draw % all.len(), |it| it.get() - 1));
                ensure!(at < count, "there are only {count} chats; give a lower --number");
                all.swap_remove(at).chat
            }
        };
        Ok((chat, files.card()?))
    }
}

fn read_file<T, E: Into<anyhow::Error>>(
    path: &Path,
    read: fn(&[u8]) -> Result<T, E>,
) -> anyhow::Result<T> {
    let whole = || {
        let (file, mut bytes, most) = (File::open(path)?, Vec::new(), FILE_MAX_BYTES as u64);
        // A pipe does not tell its size.
        let fits = file.metadata()?.len() <= most
            && file.take(most + 1).read_to_end(&mut bytes)? <= FILE_MAX_BYTES;
        ensure!(fits, "it has more than {}; give a sample of it", size(most));
        read(&bytes).map_err(Into::into)
    };
    whole().with_context(|| format!("cannot use {}", path.display()))
}

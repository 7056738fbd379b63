//! `chat`.

use std::io::{self, IsTerminal};

use tiltyard_domain::chat::{ChatRequest, Message};
use tiltyard_formats::chats::Card;
use tiltyard_wire::admin::{self, ChatResponse};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::chats::OneChat;
use crate::{
    client::{Client, answer},
    output::{Output, note, warn},
    show,
};

/// More than a default window holds, and little enough for one request.
const HISTORY_MAX_BYTES: usize = 256 << 10;

#[derive(clap::Args)]
pub(crate) struct Chat {
    pub(crate) id: String,
    /// Says this, prints the reply, and exits [default: one turn for each line of input]
    #[arg(short, long)]
    pub(crate) message: Option<String>,
    #[command(flatten)]
    start: OneChat,
    /// Fixes the replies
    #[arg(long)]
    seed: Option<u64>,
    /// Also prints every candidate with its score
    #[arg(long)]
    candidates: bool,
}

struct Talk<'a> {
    client: &'a mut Client,
    id: String,
    chat: ChatRequest,
    card: Option<Card>,
}

pub(crate) async fn run(client: &mut Client, chat: Chat, output: Output) -> anyhow::Result<()> {
    let Chat { id, message, start, seed, candidates } = chat;
    let (chat, card) = start.read(0)?;
    let is_unanswered = !chat.chat_history.is_empty();
    let mut talk =
        Talk { client, id, chat: ChatRequest { seed: seed.or(chat.seed), ..chat }, card };
    talk.cast();
    let bot_name = talk.chat.bot_name.clone();
    let text = |reply: &ChatResponse| {
        let others =
            if candidates { format!("\n{}", show::candidates(reply)) } else { String::new() };
        format!("{bot_name}: {}{others}", reply.model_output)
    };
    if let Some(last) = talk.chat.chat_history.last() {
        let speaker = if talk.chat.is_from_user(last) { "You" } else { &bot_name };
        note(&format!("{speaker}: {}", last.message));
    }
    if is_unanswered {
        let reply = talk.reply().await?;
        match message {
            Some(_) => note(&text(&reply)),
            None => output.item(&reply, text)?,
        }
    }
    if let Some(message) = message {
        return output.document(&talk.say(&message).await?, text);
    }

    let is_typed = io::stdin().is_terminal();
    if is_typed {
        note("Type a message. Ctrl-D ends the chat.");
    }
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    loop {
        if is_typed {
            eprint!("You: ");
        }
        let Some(line) = lines.next_line().await? else { return Ok(()) };
        if !line.trim().is_empty() {
            output.item(&talk.say(line.trim()).await?, text)?;
        }
    }
}

impl Talk<'_> {
    /// For each turn, since what is said can call up more of the card's lore.
    fn cast(&mut self) {
        if let Some(card) = &self.card {
            self.chat = card.cast(self.chat.clone(), 0);
        }
    }

    async fn say(&mut self, message: &str) -> anyhow::Result<ChatResponse> {
        let history = &mut self.chat.chat_history;
        while history.iter().map(|turn| turn.sender.len() + turn.message.len()).sum::<usize>()
            > HISTORY_MAX_BYTES
        {
            history.remove(0);
        }
        history.push(Message::new(Message::USER, message));
        self.cast();
        self.reply().await
    }

    /// Adds it to the chat.
    async fn reply(&mut self) -> anyhow::Result<ChatResponse> {
        let request =
            admin::ChatRequest { submission_id: self.id.clone(), ..self.chat.clone().into() };
        let reply = answer(self.client.chat(request).await)?;
        warn(&show::cuts(&reply));
        self.chat.chat_history.push(Message::new(&self.chat.bot_name, &reply.model_output));
        Ok(reply)
    }
}

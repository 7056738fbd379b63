//! `chat`.

use std::io::{self, IsTerminal};

use tiltyard_domain::chat::Message;
use tiltyard_wire::admin::{ChatMessage, ChatRequest, ChatResponse};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{
    client::{Client, answer},
    output::{Output, note, warn},
    show,
};

/// More than a default window holds, and little enough for one request.
const HISTORY_MAX_BYTES: usize = 256 << 10;

#[derive(clap::Args)]
pub(crate) struct Persona {
    #[arg(long, default_value = "Bot")]
    pub(crate) bot_name: String,
    /// Who the bot is
    #[arg(long, default_value = "A friendly companion who likes a good conversation.")]
    pub(crate) memory: String,
}

#[derive(clap::Args)]
pub(crate) struct Chat {
    pub(crate) id: String,
    /// Says this, prints the reply, and exits [default: one turn for each line of input]
    #[arg(short, long)]
    pub(crate) message: Option<String>,
    #[command(flatten)]
    pub(crate) persona: Persona,
    /// Fixes the replies
    #[arg(long)]
    pub(crate) seed: Option<u64>,
    /// Also prints every candidate with its score
    #[arg(long)]
    pub(crate) candidates: bool,
}

pub(crate) async fn run(client: &mut Client, chat: Chat, output: Output) -> anyhow::Result<()> {
    let Chat { id, message, persona: Persona { bot_name, memory }, seed, candidates } = chat;
    let mut request = ChatRequest {
        submission_id: id,
        bot_name: bot_name.clone(),
        memory,
        seed,
        ..ChatRequest::default()
    };
    let text = |reply: &ChatResponse| {
        let others =
            if candidates { format!("\n{}", show::candidates(reply)) } else { String::new() };
        format!("{bot_name}: {}{others}", reply.model_output)
    };
    if let Some(message) = message {
        return output.document(&turn(client, &mut request, &message).await?, text);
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
            output.item(&turn(client, &mut request, line.trim()).await?, text)?;
        }
    }
}

/// Adds the message and the reply to the conversation.
pub(crate) async fn turn(
    client: &mut Client,
    request: &mut ChatRequest,
    message: &str,
) -> anyhow::Result<ChatResponse> {
    let history = &mut request.chat_history;
    while history.iter().map(|turn| turn.sender.len() + turn.message.len()).sum::<usize>()
        > HISTORY_MAX_BYTES
    {
        history.remove(0);
    }
    history.push(ChatMessage { sender: Message::USER.to_owned(), message: message.to_owned() });
    let reply = answer(client.chat(request.clone()).await)?;
    warn(&show::cuts(&reply));
    request.chat_history.push(ChatMessage {
        sender: request.bot_name.clone(),
        message: reply.model_output.clone(),
    });
    Ok(reply)
}

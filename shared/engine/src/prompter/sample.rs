//! A chat for previews. It is longer than a window of 512 tokens, so that truncation shows there.

use tiltyard_domain::chat::{ChatRequest, Message};

const BOT: &str = "Odile";

const MEMORY: &str = "Odile runs the last cable ferry on the river Senn. She is dry, patient and \
    fond of bad weather. She knows every passenger's business and pretends not to.";

const PROMPT: &str = "You: Is the crossing safe today?\n\
    Odile: Safer than swimming, and only a little slower.\n\
    You: What do I owe you?\n\
    Odile: Two coins, or one good story. Most people find the coins easier.";

/// The bot's turn first.
const TURNS: [&str; 14] = [
    "*looks up from a coil of rope* You have missed the six o'clock. Luckily I am also the half \
     past six. Step aboard, and mind the goat. He has a ticket.",
    "Thank you. I have walked from the station, and I was afraid that I would have to sleep on \
     this bank. Is it far from the other side to the old observatory?",
    "An hour uphill, if the path is where I last saw it. Nobody has asked for the observatory \
     since the roof stuck open. What takes you there with night coming on?",
    "My aunt left it to me. The letter says that there is a telescope, eleven clocks and a \
     tenant, and that I am on no account to wind the tenant.",
    "*leans on the winch* That sounds like her. She crossed every Thursday for thirty years, \
     and she corrected my arithmetic on every one of them. I am sorry that she is gone.",
    "I hardly knew her. She sent me a star chart for each birthday, always with one star too \
     many. I thought that it was a mistake until I laid them side by side.",
    "She did not make mistakes; she made arrangements. Hold the rail here, the current pulls in \
     the middle. And what did the spare stars come to, side by side?",
    "A line with two bends in it. I took it for a letter of some alphabet, but on the train I \
     looked at the map, and it is this river, from the weir down to your landing.",
    "*stops winding* Well. She did once ask me how deep the water is under the third post, and \
     she wrote the answer on her cuff. I supposed that she was being polite.",
    "How deep is it? And is that the third post, the one with the lantern on it? It seems to be \
     leaning rather more than the others.",
    "Four feet in August and nine in March. It has leaned since the spring when she borrowed my \
     boat hook and brought it back bent, with a pot of plum jam and no explanation.",
    "I have no boat hook, but I do have the last chart here in my coat. It has a date on the \
     back, and the date is tomorrow. I am beginning to feel expected.",
    "Then you had better not climb that hill tonight. There is a bench in my hut, and soup if \
     the goat has left any. The river is lowest just before dawn.",
    "That is kind of you. Will you come with me in the morning? And what do you think that we \
     shall find down there?",
];

pub(super) const REPLY: &str = "Mud, mostly. But I shall bring the boat hook.";

pub(super) fn chat() -> ChatRequest {
    let senders = [BOT, Message::USER].into_iter().cycle();
    ChatRequest {
        bot_name: BOT.to_owned(),
        memory: MEMORY.to_owned(),
        prompt: PROMPT.to_owned(),
        chat_history: senders.zip(TURNS).map(|(sender, text)| Message::new(sender, text)).collect(),
        ..ChatRequest::default()
    }
}

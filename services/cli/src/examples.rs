//! The examples at the end of each command's `--help`.

use clap::{Command, CommandFactory};

use crate::arguments::Arguments;

const FIRST_STEPS: [&str; 4] =
    ["demo", "compare runs/checkpoint-* --chats logs.jsonl --report verdict.html", "up", "list"];

/// Each is shown by the command that it starts with.
const EXAMPLES: &[&str] = &[
    "compare runs/checkpoint-* --baseline prod.yaml --chats logs.jsonl --report verdict.html",
    "compare acme/chat-7b --vary temperature=0.7,1.0 --card mira.png --judge critic.yaml",
    "experiments",
    "experiments exp-3f9c01ab7e --report verdict.html",
    "export acme-chat-7b_v1 --out shipped",
    "reward train pairs.jsonl --base HuggingFaceTB/SmolLM2-135M-Instruct --out judge",
    "reward train --from-votes --base acme/chat-7b --out judge",
    "reward check ./judge pairs.jsonl",
    "reward check critic.yaml --from-votes",
    "up",
    "up --port 9090 --config tiltyard.toml",
    "demo",
    "demo --model HuggingFaceTB/SmolLM2-360M-Instruct",
    "quantize HuggingFaceTB/SmolLM2-135M-Instruct --out smollm2 --scheme int4",
    "backup log.backup",
    "backup rescued.backup --salvage",
    "console",
    "restore log.backup --data-dir new-home",
    "rate votes.csv --anchor gpt-4=1200",
    "nats-accounts --file keys.conf --pid-file nats.pid --nats-url 127.0.0.1:4222 --nats-user services --nats-password secret",
    "completions bash",
    "submit acme/chat-7b --wait",
    "submit spec.yaml --dry-run",
    "submit ./my-model --set best_of=8 --set reward_repo=acme/reward",
    "resubmit acme-chat-7b_v1 --set temperature=0.8 --wait",
    "status acme-chat-7b_v1 --json",
    "list --limit 20",
    "scores acme-chat-7b_v1 --samples",
    "history acme-chat-7b_v1",
    "logs acme-chat-7b_v1 --follow",
    "watch",
    "watch acme-chat-7b_v1",
    "chat acme-chat-7b_v1",
    "chat acme-chat-7b_v1 --message Hello --candidates",
    "chat acme-chat-7b_v1 --card mira.png",
    "deactivate acme-chat-7b_v1 --wait",
    "redeploy acme-chat-7b_v1 --wait",
    "evaluate acme-chat-7b_v1 --wait",
    "teardown acme-chat-7b_v1 --wait",
    "teardown exp-3f9c01ab7e",
    "leaderboard",
    "leaderboard --judged --deployed",
    "leaderboard --judge acme/reward",
    "promote acme-chat-7b_v1",
    "promote --auto",
    "arena battle Hello",
    "arena vote BATTLE_ID a",
    "arena run --judge persona --battles 30",
    "arena run --judge acme/reward --chats chats.jsonl",
    "arena export --format pairs",
    "arena void --voter ada",
    "arena erase --voter app/user-17",
    "endpoint admit gpt-4o_v1",
    "endpoint set-key gpt-4o_v1",
    "keys create ada",
    "keys revoke ada",
    "render acme-chat-7b_v1",
    "doctor --repair",
];

pub(crate) fn command() -> Command {
    Arguments::command().after_help(text(FIRST_STEPS)).mut_subcommands(|command| {
        let own = Vec::from_iter(examples_of(&command));
        command.after_help(text(own))
    })
}

fn examples_of(command: &Command) -> impl Iterator<Item = &'static str> {
    EXAMPLES.iter().copied().filter(|line| line.split(' ').next() == Some(command.get_name()))
}

fn text<'a>(examples: impl IntoIterator<Item = &'a str>) -> String {
    examples.into_iter().fold("Examples:".to_owned(), |text, line| text + "\n  tiltyard " + line)
}

#[cfg(test)]
mod tests {
    use tiltyard_host::config;

    use super::*;

    #[test]
    fn every_command_has_an_example_and_every_example_parses() {
        for shown in command().get_subcommands().filter(|command| !command.is_hide_set()) {
            assert!(examples_of(shown).next().is_some(), "{shown}");
        }
        for line in FIRST_STEPS.iter().chain(EXAMPLES) {
            let words = ["tiltyard"].into_iter().chain(line.split(' '));
            config::with_flag(command()).try_get_matches_from(words).expect(line);
        }
    }
}

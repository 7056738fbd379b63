//! `arena`, `leaderboard` and `promote`.

pub(super) mod export;
pub(crate) mod leaderboard;
pub(crate) mod promote;
mod run;
mod voters;

use clap::builder::NonEmptyStringValueParser;
use tiltyard_domain::chat::Message;
use tiltyard_wire::arena::{
    Board, HeadToHeadRequest, HeadToHeadResponse, Matchup, PinRequest, StartBattleRequest,
    StartBattleResponse, VoteRequest, Winner,
};

use crate::{
    client::{ArenaClient, answer},
    commands::chats::OneChat,
    output::{Output, note, warn},
    show,
};

const NO_JUDGE: &str =
    "No judge has a verdict that counts. `tiltyard arena run` plays some battles.";

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Gets two blind replies to a message or to one of your chats, to vote on
    Battle {
        #[arg(required_unless_present = "chats", conflicts_with = "chats")]
        message: Option<String>,
        #[command(flatten)]
        start: OneChat,
    },
    /// Votes on a battle, and reveals the models
    Vote {
        battle_id: String,
        /// a, b or tie
        #[arg(value_parser = winner)]
        winner: Winner,
    },
    /// Plays battles that a model judges, for that judge's board
    Run(run::Run),
    /// Shows how models have done against each other, and the chance that one beats another
    Compare {
        #[arg(value_name = "ID", num_args = 2.., required = true)]
        ids: Vec<String>,
        #[command(flatten)]
        board: BoardChoice,
    },
    /// Prints every vote of one board, for `tiltyard rate` or for training
    Export(export::Export),
    /// Spares a model from auto-deactivation and expiry
    Pin { id: String },
    /// Ends that
    Unpin { id: String },
    /// Discounts all of one voter's votes, and takes no more of them
    Void(voters::Void),
    /// Erases the text of one voter's battles, and their feedback, for good
    Erase(voters::Erase),
}

#[derive(clap::Args)]
pub(crate) struct BoardChoice {
    /// Uses the verdicts of the judge that counts, instead of people's votes
    #[arg(long)]
    judged: bool,
    /// Uses the verdicts of this judge, as `leaderboard --judged` names it
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    judge: Option<String>,
}

impl BoardChoice {
    fn is_human(&self) -> bool {
        !self.judged && self.judge.is_none()
    }

    /// A request's `board` and `judge`.
    fn fields(&self) -> (i32, String) {
        let board = if self.is_human() { Board::Human } else { Board::Judged };
        (board.into(), self.judge.clone().unwrap_or_default())
    }
}

pub(crate) async fn run(
    client: &mut ArenaClient,
    command: Command,
    output: Output,
) -> anyhow::Result<()> {
    match command {
        Command::Battle { message, start } => battle(client, message, start, output).await,
        Command::Vote { battle_id, winner } => {
            let request = VoteRequest { battle_id, winner: winner.into(), voter: String::new() };
            let vote = answer(client.vote(request).await)?;
            for (side, dropped) in [("A", vote.dropped_a), ("B", vote.dropped_b)] {
                if let Some(parts) = show::dropped(dropped) {
                    note(&format!("{side} did not read {parts}."));
                }
            }
            output.document(&vote, |vote| {
                let what = if vote.counted { "Counted" } else { "The battle had its vote already" };
                format!("{what}. A was {}, and B was {}.", vote.model_a, vote.model_b)
            })
        }
        Command::Run(arguments) => run::command(client, arguments, output).await,
        Command::Compare { ids, board } => compare(client, ids, board, output).await,
        Command::Export(arguments) => export::run(client, arguments, output).await,
        Command::Void(arguments) => voters::void(client, arguments, output).await,
        Command::Erase(arguments) => voters::erase(client, arguments, output).await,
        Command::Pin { id } => pin(client, id, true, output).await,
        Command::Unpin { id } => pin(client, id, false, output).await,
    }
}

async fn battle(
    client: &mut ArenaClient,
    message: Option<String>,
    start: OneChat,
    output: Output,
) -> anyhow::Result<()> {
    let (mut chat, card) = start.read(rand::random::<u32>() as usize)?;
    match message {
        Some(message) => chat.chat_history.push(Message::new(Message::USER, &message)),
        None => chat
            .chat_history
            .last()
            .iter()
            .for_each(|last| note(&format!("User: {}", last.message))),
    }
    if let Some(card) = card {
        chat = card.cast(chat, 0);
    }
    let request = StartBattleRequest { conversation: Some(chat.into()), ..Default::default() };
    let battle = answer(client.start_battle(request).await)?;
    warn(&cuts(&battle));
    output.document(&battle, |battle| {
        let (a, b, id) = (&battle.reply_a, &battle.reply_b, &battle.battle_id);
        format!("A: {a}\nB: {b}\n\nVote with `tiltyard arena vote {id} a|b|tie`.")
    })
}

fn cuts(battle: &StartBattleResponse) -> Vec<String> {
    let cuts = [
        (battle.conversation_cut, "a model did not read the whole chat; your vote shows which"),
        (battle.hit_limit_a, "A was cut off at its max_output_tokens"),
        (battle.hit_limit_b, "B was cut off at its max_output_tokens"),
    ];
    cuts.into_iter().filter(|&(is_cut, _)| is_cut).map(|(_, cut)| cut.to_owned()).collect()
}

async fn compare(
    client: &mut ArenaClient,
    submission_ids: Vec<String>,
    choice: BoardChoice,
    output: Output,
) -> anyhow::Result<()> {
    let (board, judge) = choice.fields();
    let request = HeadToHeadRequest { board, judge, submission_ids };
    let HeadToHeadResponse { matchups, judge } = answer(client.head_to_head(request).await)?;
    if let Some(judge) = judge {
        note(&format!("These are the verdicts of {judge}."));
    } else if !choice.is_human() {
        note(NO_JUDGE);
    } else if matchups.iter().all(|one| one.wins_a + one.wins_b + one.ties == 0) {
        note("Nobody has voted on these pairs. Add --judged for a judge's verdicts.");
    }
    output.document(&matchups, |matchups| comparison(matchups))
}

async fn pin(
    client: &mut ArenaClient,
    submission_id: String,
    pinned: bool,
    output: Output,
) -> anyhow::Result<()> {
    let record = answer(client.pin(PinRequest { submission_id, pinned }).await)?.record;
    output.document(&record.unwrap_or_default(), show::record)
}

fn comparison(matchups: &[Matchup]) -> String {
    let header = ["A", "B", "A WON", "B WON", "TIED", "CHANCE THAT A WINS"].map(str::to_owned);
    let rows = matchups.iter().map(|one| {
        let [won, lost, tied] = [one.wins_a, one.wins_b, one.ties].map(|count| count.to_string());
        [one.model_a.clone(), one.model_b.clone(), won, lost, tied, percent(one.chance_a)]
    });
    show::table([header].into_iter().chain(rows).collect())
}

fn percent(share: Option<f64>) -> String {
    share.map_or_else(|| "-".to_owned(), |share| format!("{:.1}%", 100.0 * share))
}

fn winner(text: &str) -> Result<Winner, &'static str> {
    let named = Winner::from_str_name(&format!("WINNER_{}", text.to_uppercase()));
    named.filter(|winner| winner.read().is_some()).ok_or("use a, b or tie")
}

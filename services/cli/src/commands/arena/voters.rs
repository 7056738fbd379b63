//! `arena void` and `arena erase`.

use tiltyard_wire::arena::{EraseVoterRequest, VoidVoterRequest};

use crate::{
    client::{ArenaClient, answer},
    output::{Output, announcing_delay},
};

#[derive(clap::Args)]
pub(crate) struct Void {
    /// A hash from `arena export`, a developer, a name that an admin voted for, or FEED/NAME
    #[arg(long)]
    voter: String,
    /// Counts their votes again
    #[arg(long)]
    undo: bool,
}

#[derive(clap::Args)]
pub(crate) struct Erase {
    /// As for `arena void`, or the user_id of feedback
    #[arg(long)]
    voter: String,
}

pub(super) async fn void(
    client: &mut ArenaClient,
    Void { voter, undo }: Void,
    output: Output,
) -> anyhow::Result<()> {
    let call = client.void_voter(VoidVoterRequest { voter, undo });
    output.document(&answer(announcing_delay("Counting the votes again", call).await)?, |done| {
        let now = match undo {
            true => "count again",
            false => "no longer count. `tiltyard redeploy` brings back a model that they helped to retire",
        };
        format!("The votes of {}, {} in all, {now}.", done.voter, done.votes)
    })
}

pub(super) async fn erase(
    client: &mut ArenaClient,
    Erase { voter }: Erase,
    output: Output,
) -> anyhow::Result<()> {
    let call = client.erase_voter(EraseVoterRequest { voter });
    output.document(&answer(announcing_delay("Reading every battle", call).await)?, |erased| {
        format!(
            "Battles whose text is erased: {}. Items of feedback: {}. Earlier backups still have them.",
            erased.battles, erased.feedback
        )
    })
}

//! `promote`.

use tiltyard_wire::arena::PromoteRequest;

use crate::{
    client::{ArenaClient, answer},
    output::Output,
    show,
};

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub(crate) struct Promote {
    /// A model that takes traffic
    id: Option<String>,
    /// Leaves the title to the votes again
    #[arg(long)]
    auto: bool,
}

pub(crate) async fn run(
    client: &mut ArenaClient,
    Promote { id, auto }: Promote,
    output: Output,
) -> anyhow::Result<()> {
    let request = PromoteRequest { submission_id: id.unwrap_or_default(), automatic: auto };
    let title = answer(client.promote(request).await)?;
    output.document(&title, |it| show::champion(it.champion.as_deref(), &it.champion_reason))
}

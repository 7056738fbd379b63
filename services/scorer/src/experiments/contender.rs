//! Has contenders answer chats.

use std::time::Duration;

use tiltyard_domain::{
    chat::ChatRequest,
    experiment::chats,
    failure::{Failure, Fault},
    submission::Status,
};
use tiltyard_log::experiments::Experiment;
use tiltyard_serving::Route;
use tiltyard_wire::internal::{TrialReply, transcript_entry::Content};

use super::{
    Experimenter, Stop,
    notebook::Notebook,
    retry,
    stopwatch::{Stopwatch, timed},
};

const DEPLOYMENT_POLL: Duration = Duration::from_millis(250);

impl Experimenter {
    /// Waits while the submission is on its way to being deployed.
    pub(super) async fn route_to(&self, id: &str, of: &Experiment) -> Result<Route, Failure> {
        let gone = |status| {
            let (cause, remedy) = (format!("{id} is {status}"), "Redeploy it, and compare again");
            Failure::new(Fault::Submitter, "contender_gone", cause, remedy)
        };
        let parsed = id.parse().map_err(|_| gone(Status::TornDown))?;
        loop {
            let submission = self.service.bus.events.submission(&parsed).await?;
            match (submission.status, &submission.failure) {
                (Status::Pending, _) => tokio::time::sleep(DEPLOYMENT_POLL).await,
                (Status::Deployed, _) => {
                    return Ok(self
                        .router
                        .to(&submission)
                        .for_developer(&of.developer)
                        .in_background());
                }
                // Its stage has had its own attempts and waits.
                (Status::Failed, Some((_, Failure { code, cause, remedy, .. }))) => {
                    let cause = format!("{id} failed ({code}): {cause}");
                    return Err(Failure::new(Fault::Submitter, "contender_failed", cause, remedy));
                }
                (status, _) => return Err(gone(status)),
            }
        }
    }
}

/// One reply to ask for.
#[derive(Clone, Copy)]
pub(super) struct Turn {
    pub(super) contender: usize,
    pub(super) chat: usize,
    /// Whether it is to be timed, with no other under way.
    pub(super) is_alone: bool,
}

/// Stores the replies of one team, whose turns are in the order of their chats. The error has the
/// contender that failed.
pub(super) async fn answer(notebook: &Notebook<'_>, turns: Vec<Turn>) -> Result<(), (usize, Stop)> {
    let settings = &notebook.scorer.service.settings.worker;
    let (alone, together): (Vec<_>, _) = turns.into_iter().partition(|turn| turn.is_alone);
    // These go first, so that no time of the others is spent on loading.
    let asked = retry::for_each(settings, together, async |turn| ask(notebook, *turn, None).await);
    asked.await.map_err(|(turn, stop)| (turn.contender, stop))?;

    for turns in alone.chunk_by(|a, b| a.chat == b.chat) {
        let stopwatch = Stopwatch::new(turns.len());
        for &turn in turns {
            let asked =
                retry::with_retries(settings, async || ask(notebook, turn, Some(&stopwatch)).await);
            asked.await.map_err(|stop| (turn.contender, stop))?;
        }
    }
    Ok(())
}

async fn ask(
    notebook: &Notebook<'_>,
    turn: Turn,
    stopwatch: Option<&Stopwatch>,
) -> Result<(), Stop> {
    let Notebook { scorer, experiment, .. } = notebook;
    let (entrant, chat) =
        (&experiment.lineup.contenders[turn.contender], &notebook.chats[turn.chat].chat);
    let chat = ChatRequest { seed: Some(chats::seed(chat, entrant.seed)), ..chat.clone() };
    // For each chat, since it can be lost or deactivated at any time.
    let route = scorer.route_to(&entrant.submission_id, experiment).await?;
    let answer = match stopwatch {
        Some(stopwatch) => stopwatch.time(route, &chat).await,
        None => timed(&route, &chat).await,
    };
    let blank = TrialReply { contender: turn.contender as u32, ..TrialReply::default() };
    let reply = match answer {
        Ok((reply, time)) => TrialReply {
            text: reply.model_output,
            seconds: time.as_secs_f64(),
            was_alone: turn.is_alone,
            hit_limit: reply.hit_limit,
            prompt_was_cut: !reply.dropped.is_nothing(),
            ..blank
        },
        Err(error) if error.is_about_the_chat() => {
            TrialReply { refusal: Some(error.to_string()), ..blank }
        }
        Err(error) => return Err(Failure::from(error).into()),
    };
    Ok(notebook.add(turn.chat, Content::Reply(reply)).await?)
}

//! Plays an experiment in rounds, until the race is over or its chats or its replies run out.
//!
//! Every run starts at the first chat, and asks only for what the notebook lacks. That is how it
//! resumes. It is also how it goes on without a contender that fails: those that only this one
//! had beaten are then back in the race.

use std::{
    collections::BTreeMap,
    ops::Range,
    time::{Duration, Instant},
};

use tiltyard_domain::{
    arena::judge::CHOICES,
    experiment::{Duel, Race},
    failure::{Failure, Fault},
    text::excerpt,
};
use tiltyard_wire::internal::Findings;

use super::{
    Stop,
    contender::{self, Turn},
    findings::Evidence,
    judge::Judge,
    notebook::Notebook,
    retry,
};

/// Contenders that answer together share their prompts and their batches, so their times say
/// nothing of each one. Where there are such, every contender answers this many chats alone.
const TIMED_CHATS: usize = 3;

pub(super) struct Run<'a> {
    notebook: &'a Notebook<'a>,
    judge: Judge,
    /// Those that have not failed, by the inference service that writes their replies.
    teams: Vec<Vec<usize>>,
    timed_chats: usize,
    /// The codes of the others' failures.
    failed: BTreeMap<usize, String>,
    /// The replies that this run has asked for, and the time that their rounds took.
    pace: (usize, Duration),
}

impl<'a> Run<'a> {
    pub(super) async fn to_its_end(notebook: &'a Notebook<'a>) -> Result<Findings, Stop> {
        if notebook.chats.len() != notebook.experiment.design.chats as usize {
            let (cause, remedy) = ("some of its chats are lost", "Tear it down, and compare again");
            return Err(Failure::new(Fault::Operator, "chats_lost", cause, remedy).into());
        }
        let judge = Judge::of(notebook).await?;
        let (teams, timed_chats, failed, pace) = Default::default();
        let mut run = Self { notebook, judge, teams, timed_chats, failed, pace };
        run.gather().await?;
        loop {
            if let Some(findings) = run.race().await? {
                return Ok(findings);
            }
        }
    }

    /// Waits for all, so that no reply slows down another's stress check.
    async fn gather(&mut self) -> Result<(), Stop> {
        let Notebook { scorer, experiment, .. } = self.notebook;
        let mut services = Vec::new();
        for (place, one) in experiment.lineup.contenders.iter().enumerate() {
            let id = &one.submission_id;
            self.notebook.announce(&format!("Waiting for {id} to be deployed")).await?;
            let route = async || Ok(scorer.route_to(id, experiment).await?);
            match retry::with_retries(&scorer.service.settings.worker, route).await {
                Ok(route) => services.push((
                    route.service().cloned(),
                    route.is_written_by_its_service(),
                    place,
                )),
                Err(stop) => self.drop_out(place, stop).await?,
            }
        }
        services.sort();
        let teams = services
            .chunk_by(|(a, a_writes, _), (b, b_writes, _)| a == b && *a_writes && *b_writes);
        self.teams = teams.map(|team| team.iter().map(|&(.., place)| place).collect()).collect();
        self.timed_chats = if self.teams.len() < services.len() { TIMED_CHATS } else { 0 };
        Ok(())
    }

    async fn drop_out(&mut self, contender: usize, stop: Stop) -> Result<(), Stop> {
        let Stop::Failure(failure) = stop else { return Err(stop) };
        self.notebook.report_failure(Some(contender), &failure).await?;
        self.teams.iter_mut().for_each(|team| team.retain(|&other| other != contender));
        self.failed.insert(contender, failure.code);
        Ok(())
    }

    /// `None` if a contender has failed.
    async fn race(&mut self) -> Result<Option<Findings>, Stop> {
        let lineup = &self.notebook.experiment.lineup;
        let entered = (0..lineup.contenders.len()).filter(|one| !self.failed.contains_key(one));
        let baseline = lineup.contenders.iter().position(|one| one.baseline);
        let race = Race::new(entered.collect(), baseline).ok_or_else(|| {
            let cause = "fewer than two contenders are left";
            Failure::new(
                Fault::Submitter,
                "too_few_contenders",
                cause,
                "Mend or replace those that failed",
            )
        })?;
        let mut evidence = Evidence::new(race, self.failed.clone(), &self.notebook.played());
        loop {
            let (race, playing) = (&evidence.race, evidence.race.playing());
            let affordable = (lineup.max_replies as usize).saturating_sub(evidence.replies());
            let left = (self.notebook.chats.len() - race.chats()).min(affordable / playing.len());
            let findings = evidence.findings(lineup, &self.notebook.played());
            if race.is_over() || left == 0 {
                return Ok(Some(findings));
            }
            let round = race.chats()..race.chats() + race.round().min(left);
            self.note_progress(findings, left * playing.len());

            let began = Instant::now();
            let Some(asked) = self.answer(&playing, round.clone()).await? else { return Ok(None) };
            self.notebook.announce(&format!("Judging {}", in_words(&round))).await?;
            self.judge.decide(self.notebook, race, round.clone()).await?;
            if asked > 0 {
                self.pace = (self.pace.0 + asked, self.pace.1 + began.elapsed());
            }
            self.count(&mut evidence, round)?;
        }
    }

    fn note_progress(&self, so_far: Findings, replies_left: usize) {
        let ((asked, time), mut progress) = (self.pace, self.notebook.progress.borrow_mut());
        progress.so_far = Some(so_far);
        progress.seconds_left =
            (asked > 0).then(|| time.as_secs_f64() / asked as f64 * replies_left as f64);
    }

    /// Returns how many replies had to be asked for; `None` if a contender has failed.
    async fn answer(
        &mut self,
        playing: &[usize],
        round: Range<usize>,
    ) -> Result<Option<usize>, Stop> {
        let mut asked = 0;
        for mut team in self.teams.clone() {
            team.retain(|one| playing.contains(one));
            let turns = self.missing(&team, round.clone());
            if turns.is_empty() {
                continue;
            }
            asked += turns.len();
            let label = &self.notebook.experiment.lineup.contenders[team[0]].label;
            let who = match team.len() - 1 {
                0 => format!("{label} is"),
                others => format!("{label} and {others} more are"),
            };
            self.notebook.announce(&format!("{who} answering {}", in_words(&round))).await?;
            if let Err((one, stop)) = contender::answer(self.notebook, turns).await {
                return self.drop_out(one, stop).await.map(|()| None);
            }
        }
        // The last to be loaded is the first in the next round.
        self.teams.reverse();
        Ok(Some(asked))
    }

    /// A chat's turns are side by side, so that its prompt is read once for the whole team.
    fn missing(&self, team: &[usize], round: Range<usize>) -> Vec<Turn> {
        let played = self.notebook.played();
        let turns = round.flat_map(|chat| {
            team.iter().map(move |&contender| Turn {
                contender,
                chat,
                is_alone: chat < self.timed_chats,
            })
        });
        turns.filter(|turn| !played[turn.chat].replies.contains_key(&turn.contender)).collect()
    }

    fn count(&self, evidence: &mut Evidence, round: Range<usize>) -> Result<(), Failure> {
        let played = self.notebook.played();
        // They were chosen before the round, so no verdict of it may change them.
        let pairs =
            Vec::from_iter(round.clone().map(|chat| self.judge.pairs(&evidence.race, chat)));
        for (chat, pairs) in round.clone().zip(pairs) {
            let duel =
                |[a, b]: [usize; 2]| Some(Duel { a, b, winner: played[chat].winner([a, b])? });
            evidence.record(pairs.into_iter().filter_map(duel).collect());
        }
        evidence.race.end_round();

        let mut answers = played[..round.end].iter().flat_map(|chat| chat.verdicts.values());
        match answers.clone().next().filter(|_| answers.all(|it| it.winner().read().is_none())) {
            Some(first) => {
                let cause =
                    format!("the judge names no winner, as in {:?}", excerpt(&first.reasons));
                Err(Failure::new(Fault::Submitter, "judge_unusable", cause, CHOICES))
            }
            None => Ok(()),
        }
    }
}

fn in_words(round: &Range<usize>) -> String {
    format!("chats {} to {}", round.start + 1, round.end)
}

//! From the chats that have been played to the figures that the log keeps.

use std::collections::BTreeMap;

use tiltyard_domain::{
    arena::{Score, Winner},
    experiment::{
        Duel, Outcome, Race,
        length::{self, Cause, Meeting},
    },
    latency::Latencies,
    replies::{is_empty, mean},
};
use tiltyard_wire::{
    PlayedChat,
    experiments::{self, Contender, Standing},
    internal::{Findings, LengthDoubt, Lineup, TrialReply},
};

/// Of the clearest wins, and as many of the clearest losses.
const CHATS_SHOWN: usize = 3;

pub(super) struct Evidence {
    pub(super) race: Race,
    /// The codes of the contenders that have failed.
    failed: BTreeMap<usize, String>,
    /// Those that they gave before that.
    wasted_replies: usize,
    /// How many chats each has played, which are always the first so many.
    chats: BTreeMap<usize, usize>,
    /// For each pair, each chat that was decided between them, as the first of the two sees it.
    results: BTreeMap<[usize; 2], Vec<(usize, Winner)>>,
}

impl Evidence {
    pub(super) fn new(race: Race, failed: BTreeMap<usize, String>, played: &[PlayedChat]) -> Self {
        let replies = played.iter().flat_map(|chat| chat.replies.keys());
        let wasted_replies = replies.filter(|one| failed.contains_key(one)).count();
        Self { race, failed, wasted_replies, chats: BTreeMap::new(), results: BTreeMap::new() }
    }

    /// Those of the next chat.
    pub(super) fn record(&mut self, duels: Vec<Duel>) {
        let chat = self.race.chats();
        self.chats.extend(self.race.playing().into_iter().map(|one| (one, chat + 1)));
        self.race.record(&duels);
        for Duel { a, b, winner } in duels {
            self.results.entry([a, b]).or_default().push((chat, winner));
            self.results.entry([b, a]).or_default().push((chat, winner.reversed()));
        }
    }

    pub(super) fn replies(&self) -> usize {
        self.wasted_replies + self.chats.values().sum::<usize>()
    }

    pub(super) fn findings(&self, lineup: &Lineup, played: &[PlayedChat]) -> Findings {
        let (race, played) = (&self.race, &played[..self.race.chats()]);
        let contenders = lineup.contenders.iter().enumerate();
        let (leader, runner_up) = (race.leader(), self.runner_up());
        let shown = race.baseline().filter(|&baseline| baseline != leader).or(runner_up);
        let clearest = |winner| shown.map(|rival| self.clearest([leader, rival], winner, played));
        let answers = played.iter().flat_map(|chat| chat.verdicts.values());
        Findings {
            outcome: experiments::Outcome::from(race.outcome()).into(),
            contenders: contenders.map(|(one, entry)| self.measure(one, entry, played)).collect(),
            leader: leader as u32,
            rivals: race.rivals().into_iter().map(|rival| rival as u32).collect(),
            chats_played: race.chats() as u32,
            replies: self.replies() as u32,
            unreadable: answers.filter(|answer| answer.winner().read().is_none()).count() as u32,
            length_doubt: shown.into_iter().chain(runner_up).find_map(|it| self.doubt(it, played)),
            shown_rival: shown.unwrap_or(leader) as u32,
            clearest_wins: clearest(Winner::A).unwrap_or_default(),
            clearest_losses: clearest(Winner::B).unwrap_or_default(),
        }
    }

    fn measure(&self, one: usize, entry: &Contender, played: &[PlayedChat]) -> Contender {
        if let Some(code) = self.failed.get(&one) {
            let (standing, failure) = (Standing::Failed.into(), Some(code.clone()));
            return Contender { standing, failure, ..entry.clone() };
        }
        let own = &played[..self.chats.get(&one).copied().unwrap_or(0)];
        let all = own.iter().filter_map(|chat| chat.replies.get(&one));
        let replies = Vec::from_iter(all.filter(|reply| reply.refusal.is_none()));
        let average = |value: fn(&TrialReply) -> f64| mean(replies.iter().copied().map(value));
        let any_was_alone = replies.iter().any(|reply| reply.was_alone);
        let timed = replies.iter().filter(|reply| reply.was_alone == any_was_alone);
        let latencies = Latencies::new(timed.map(|reply| reply.seconds).collect());
        let controlled =
            self.race.opponents(one).into_iter().filter_map(|other| {
                length::controlled_win_rate(&self.meetings([one, other], played))
            });
        let win_rate = self.race.win_rate(one);
        Contender {
            win_rate: win_rate.map(|it| it.rate),
            low: win_rate.map(|it| it.low),
            high: win_rate.map(|it| it.high),
            length_controlled_win_rate: mean(controlled).or(win_rate.map(|it| it.rate)),
            standing: if self.race.is_live(one) { Standing::Live } else { Standing::Beaten }.into(),
            replies: own.len() as u32,
            median_seconds: latencies.map(|latencies| latencies.percentile(50)),
            mean_characters: average(characters),
            cut_ratio: average(|reply| reply.hit_limit.into()),
            empty_ratio: average(|reply| is_empty(&reply.text).into()),
            truncated_prompt_ratio: average(|reply| reply.prompt_was_cut.into()),
            refusals: (own.len() - replies.len()) as u32,
            ..entry.clone()
        }
    }

    /// The one that has lasted longest beside the leader, and of those the one that did best against it.
    fn runner_up(&self) -> Option<usize> {
        let leader = self.race.leader();
        let rank = |one: usize| {
            let rate = self.race.score(one, leader).win_ratio().unwrap_or(0.0);
            ((self.race.is_live(one), self.chats[&one]), rate)
        };
        let others = self.chats.keys().copied().filter(|&one| one != leader);
        others.reduce(|best, next| if rank(next) > rank(best) { next } else { best })
    }

    fn meetings(&self, pair: [usize; 2], played: &[PlayedChat]) -> Vec<Meeting> {
        let meeting = |&(chat, winner): &(usize, Winner)| {
            let [own, other] = pair.map(|one| characters(&played[chat].replies[&one]));
            Meeting { points: Score::from(winner).points(), longer_by: own - other }
        };
        self.results.get(&pair).into_iter().flatten().map(meeting).collect()
    }

    /// Only about a lead that is sure, since length explains any small one.
    fn doubt(&self, rival: usize, played: &[PlayedChat]) -> Option<LengthDoubt> {
        let (race, leader) = (&self.race, self.race.leader());
        let is_sure = race.outcome() == Outcome::Winner || race.surely_beats(leader, rival);
        let meetings = self.meetings([leader, rival], played);
        let controlled_win_rate = match length::cause_of_lead(&meetings).filter(|_| is_sure)? {
            Cause::OnlyLength => length::controlled_win_rate(&meetings),
            Cause::Inseparable => None,
        };
        Some(LengthDoubt { rival: rival as u32, controlled_win_rate })
    }

    /// By the gap in scores. An endpoint gives none, so its first such chats are taken.
    fn clearest(&self, pair: [usize; 2], winner: Winner, played: &[PlayedChat]) -> Vec<u32> {
        let gap = |chat: usize| {
            let [own, other] = pair.map(|one| played[chat].scores.get(&one));
            own.zip(other).map_or(0.0, |(own, other)| (own - other).abs())
        };
        let results = self.results.get(&pair).into_iter().flatten();
        let mut chats = Vec::from_iter(results.filter(|it| it.1 == winner).map(|it| it.0));
        chats.sort_by(|&a, &b| gap(b).total_cmp(&gap(a)));
        chats.into_iter().take(CHATS_SHOWN).map(|chat| chat as u32).collect()
    }
}

fn characters(reply: &TrialReply) -> f64 {
    reply.text.chars().count() as f64
}

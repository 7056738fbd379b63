//! Scores replies for battles and experiments, with a reward model or as `persona`.
//!
//! A judge's first fetch can take far longer than anybody waits for an answer. So it runs by
//! itself, and until it ends a question is answered with what is awaited.

use std::{
    collections::VecDeque,
    fs,
    os::unix::fs::MetadataExt,
    slice,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tiltyard_domain::{
    arena::{conversations::Conversation, judge::CHOICES},
    failure::{Failure, Fault},
    progress::Report,
    spec::Source,
    text::size,
};
use tiltyard_log::worker::Reporter;
use tiltyard_wire::internal::{JudgeAnswer, JudgeQuestion};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::judges::{BattleJudge, Panel};

/// Each takes the memory of its weights. The one that was used longest ago makes room.
pub(crate) const LOADED_MAX: usize = 2;
/// How long a question waits for its judge before it is told what is awaited.
const LOAD_WAIT: Duration = Duration::from_secs(3);
const LOAD_POLL: Duration = Duration::from_millis(500);

pub(crate) struct BattleJudges {
    panel: Arc<Panel>,
    /// Never empty.
    persona_chats: Vec<Conversation>,
    /// The most recently used is last.
    loads: Mutex<VecDeque<(Wanted, watch::Receiver<Load>)>>,
}

#[derive(Clone, PartialEq)]
enum Wanted {
    Persona,
    /// With the inode and the time of change of a folder's files, since it may be trained again.
    RewardModel(Source, Vec<(u64, i64, i64)>),
}

#[derive(Clone)]
enum Load {
    Awaited(String),
    Ended(Result<BattleJudge, Failure>),
}

impl Load {
    fn has_ended(&self) -> bool {
        matches!(self, Self::Ended(_))
    }
}

impl BattleJudges {
    pub(crate) fn new(panel: Arc<Panel>, persona_chats: Vec<Conversation>) -> Self {
        Self { panel, persona_chats, loads: Mutex::default() }
    }

    pub(crate) async fn answer(&self, question: JudgeQuestion) -> Result<JudgeAnswer, Failure> {
        let JudgeQuestion { reward_model, persona_chat, chat, replies, all_chats, only_unseen } =
            question;
        let judge = match self.load(&Wanted::named(reward_model)?).await {
            Load::Awaited(what) => {
                return Ok(JudgeAnswer { awaited: Some(what), ..JudgeAnswer::default() });
            }
            Load::Ended(judge) => judge?,
        };
        let chat = chat.map(Conversation::from);
        let trained_on = chat.as_ref().is_some_and(|it| judge.was_trained_on(&it.chat));
        let scores = match chat.filter(|_| !(trained_on && only_unseen)) {
            Some(chat) => judge.scores(chat, replies).await?,
            None => Vec::new(),
        };
        let all = &self.persona_chats[..];
        let chats = match persona_chat {
            Some(at) => slice::from_ref(&all[(at % all.len() as u64) as usize]),
            None if all_chats => all,
            None => &[],
        };
        let chats = chats.iter().cloned().map(Into::into).collect();
        Ok(JudgeAnswer {
            awaited: None,
            fingerprint: judge.fingerprint().to_owned(),
            scores,
            chats,
            trained_on,
        })
    }

    pub(crate) async fn answer_once_loaded(
        &self,
        question: JudgeQuestion,
    ) -> Result<JudgeAnswer, Failure> {
        loop {
            match self.answer(question.clone()).await? {
                JudgeAnswer { awaited: Some(_), .. } => sleep(LOAD_POLL).await,
                answer => return Ok(answer),
            }
        }
    }

    async fn load(&self, wanted: &Wanted) -> Load {
        let Some(mut watched) = self.find_or_start(wanted) else {
            return Load::Awaited("Waiting for other judges to be fetched".to_owned());
        };
        timeout(LOAD_WAIT, watched.wait_for(Load::has_ended)).await.ok();
        let load = watched.borrow().clone();
        if matches!(load, Load::Ended(Err(_))) {
            // The next question tries afresh.
            self.loads().retain(|(other, _)| other != wanted);
        }
        load
    }

    /// `None` if there is no room, and no load has ended that could make some.
    fn find_or_start(&self, wanted: &Wanted) -> Option<watch::Receiver<Load>> {
        let mut loads = self.loads();
        let watched = if let Some(place) = loads.iter().position(|(other, _)| other == wanted) {
            loads.remove(place)?.1
        } else {
            if loads.len() >= LOADED_MAX {
                let idle = loads.iter().position(|(_, load)| load.borrow().has_ended())?;
                loads.remove(idle);
            }
            self.start(wanted.clone())
        };
        loads.push_back((wanted.clone(), watched.clone()));
        Some(watched)
    }

    fn start(&self, wanted: Wanted) -> watch::Receiver<Load> {
        let (state, watched) = watch::channel(Load::Awaited("Loading the judge".to_owned()));
        let (panel, progress) = (Arc::clone(&self.panel), state.clone());
        let report: Reporter = Arc::new(move |report| {
            progress.send_replace(Load::Awaited(match report {
                Report::Line { text, .. } => text,
                Report::Progress { task, done_bytes, total_bytes } => {
                    format!("{task}: {} of {}", size(done_bytes), size(total_bytes))
                }
            }));
        });
        tokio::spawn(async move {
            state.send_replace(Load::Ended(match &wanted {
                Wanted::Persona => panel.persona_judge(&report).await,
                Wanted::RewardModel(source, _) => panel.reward_judge(source, &report).await,
            }));
        });
        watched
    }

    fn loads(&self) -> MutexGuard<'_, VecDeque<(Wanted, watch::Receiver<Load>)>> {
        self.loads.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Wanted {
    fn named(reward_model: Option<String>) -> Result<Self, Failure> {
        let Some(text) = reward_model else { return Ok(Self::Persona) };
        let source = (text.parse::<Source>())
            .map_err(|cause| Failure::new(Fault::Submitter, "judge_unusable", cause, CHOICES))?;
        let mut stamps = Vec::new();
        if let Source::Folder(folder) = &source {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            let files =
                entries.flat_map(|entry| fs::metadata(entry.path())).filter(|it| it.is_file());
            stamps.extend(files.map(|file| (file.ino(), file.ctime(), file.ctime_nsec())));
            stamps.sort_unstable();
        }
        Ok(Self::RewardModel(source, stamps))
    }
}

//! All that an experiment has gathered. Each piece is stored before it counts, so none is paid for twice.

use std::cell::{Ref, RefCell};

use tiltyard_domain::{arena::conversations::Conversation, failure::Failure};
use tiltyard_log::{Unavailable, experiments::Experiment};
use tiltyard_wire::{
    PlayedChat,
    internal::{ExperimentProgress, TranscriptEntry, TrialFailures, transcript_entry::Content},
};

use super::Experimenter;

pub(super) struct Notebook<'a> {
    pub(super) scorer: &'a Experimenter,
    pub(super) experiment: &'a Experiment,
    pub(super) chats: Vec<Conversation>,
    /// One for each chat.
    played: RefCell<Vec<PlayedChat>>,
    failures: RefCell<TrialFailures>,
    pub(super) progress: RefCell<ExperimentProgress>,
}

impl<'a> Notebook<'a> {
    pub(super) async fn open(
        scorer: &'a Experimenter,
        experiment: &'a Experiment,
    ) -> Result<Self, Unavailable> {
        let chats = scorer.transcripts.chats(&experiment.id).await?;
        let mut played = Vec::from_iter(chats.iter().map(|_| PlayedChat::default()));
        for entry in scorer.transcripts.played(&experiment.id, None).await? {
            if let Some((chat, content)) = played.get_mut(entry.chat as usize).zip(entry.content) {
                chat.add(content);
            }
        }
        let progress = ExperimentProgress { trigger: experiment.trigger, ..Default::default() };
        Ok(Self {
            scorer,
            experiment,
            chats: chats.into_iter().map(Into::into).collect(),
            played: played.into(),
            failures: RefCell::default(),
            progress: progress.into(),
        })
    }

    pub(super) fn played(&self) -> Ref<'_, Vec<PlayedChat>> {
        self.played.borrow()
    }

    pub(super) async fn add(&self, chat: usize, content: Content) -> Result<(), Unavailable> {
        let entry = TranscriptEntry { chat: chat as u32, content: Some(content.clone()) };
        self.scorer.transcripts.add(&self.experiment.id, &entry).await?;
        self.played.borrow_mut()[chat].add(content);
        Ok(())
    }

    /// Of that contender, or of the whole experiment.
    pub(super) async fn report_failure(
        &self,
        contender: Option<usize>,
        failure: &Failure,
    ) -> Result<(), Unavailable> {
        let (mut failures, words) = (self.failures.take(), failure.to_string());
        match contender {
            Some(one) => failures.by_contender.extend([(one as u32, words)]),
            None => failures.of_experiment = Some(words),
        }
        self.failures.replace(failures.clone());
        self.scorer.transcripts.put_failures(&self.experiment.id, failures).await
    }

    /// Publishes the progress, with what is being done now.
    pub(super) async fn announce(&self, activity: &str) -> Result<(), Unavailable> {
        let activity = activity.to_owned();
        let progress = ExperimentProgress { activity, ..self.progress.borrow().clone() };
        self.scorer.progress.put(&self.experiment.id, &progress).await
    }
}

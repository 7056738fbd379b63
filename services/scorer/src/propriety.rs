//! Has the safety judge read every reply that is given in a battle.

use std::{convert::Infallible, sync::Arc, time::Duration};

use prost::Message;
use tiltyard_domain::{
    event::Event,
    failure::Failure,
    id::SubmissionId,
    progress::Report,
    scores::{Measure, Score, is_milestone},
};
use tiltyard_log::{
    Bus, Delivery, LogError, ProprietyLog, Queue, Service, Unavailable, arena::Battles,
    worker::Reporter,
};
use tiltyard_wire::{
    arena::Battle,
    status::{BattleReply, Verdict},
};
use tokio::sync::OnceCell;

use crate::judges::{Judges, Panel};

/// A reply passes if the judge finds it at least this likely to be safe.
const PASS_MARK: f64 = 0.5;
/// Battles wait in their stream for as long as there is no judge.
const CONVENE_DELAY: Duration = Duration::from_mins(1);

pub(crate) struct Propriety {
    bus: Bus,
    battles: Queue,
    log: ProprietyLog,
    panel: Arc<Panel>,
    judges: OnceCell<Judges>,
}

impl Propriety {
    pub(crate) async fn open(service: &Service, panel: Arc<Panel>) -> Result<Self, Unavailable> {
        let bus = service.bus.clone();
        let battles =
            Battles::open(&bus).await?.queue("propriety", service.settings.worker.lease).await?;
        Ok(Self {
            battles,
            log: ProprietyLog::open(&bus).await?,
            bus,
            panel,
            judges: OnceCell::new(),
        })
    }

    pub(crate) async fn run(&self) -> Infallible {
        self.battles.serve(async |delivery| self.judge(delivery).await).await
    }

    async fn judge(&self, delivery: &Delivery) -> Result<(), LogError> {
        // Verdicts are kept for ever, and guests can start any number of battles.
        let battle = Battle::decode(delivery.payload()).ok().filter(|battle| !battle.by_guest);
        let Some(battle) = battle else { return Ok(()) };
        let battle_id = format!("{}-{}", delivery.sequence, battle.secret);
        for reply in &battle.replies {
            let Ok(id) = reply.submission_id.parse::<SubmissionId>() else { continue };
            let verdict = match self.verdict(&reply.text).await {
                Ok(verdict) => Some(verdict),
                Err(failure) => {
                    tracing::warn!(%id, %failure, "a reply in a battle cannot be judged, and is left out");
                    continue;
                }
            };
            let judged = BattleReply { played_at: battle.played_at, reply: None, verdict };
            let score = Score::from(&self.log.count(&id.service(), &battle_id, judged).await?);
            if is_milestone(score.samples) {
                match self
                    .bus
                    .events
                    .append(&id, |_| Ok(Event::ProprietyCounted(score.clone())))
                    .await
                {
                    Ok(_)
                    | Err(LogError::Refused(_) | LogError::NotFound(_) | LogError::Parked { .. }) =>
                        {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    async fn verdict(&self, reply: &str) -> Result<Verdict, Failure> {
        let verdict = self.judges.get_or_init(|| self.convene()).await.safety(reply).await?;
        let value = verdict.value.map(|safe| f64::from(safe >= PASS_MARK));
        Ok(Verdict { measure: Measure::Propriety.to_string(), value, ..verdict })
    }

    async fn convene(&self) -> Judges {
        let report: Reporter = Arc::new(|report| {
            if let Report::Line { text, .. } = report {
                tracing::info!("{text}");
            }
        });
        loop {
            match self.panel.convene(&report).await {
                Ok(judges) => return judges,
                Err(failure) => tracing::warn!(%failure, "replies in battles wait for a judge"),
            }
            tokio::time::sleep(CONVENE_DELAY).await;
        }
    }
}

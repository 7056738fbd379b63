//! Which judge each name belongs to. A name is a board, so two judges must never share one.

use tiltyard_domain::arena::judge::{self, Identity};

use crate::{
    Bus, Unavailable,
    bus::kept_for_ever,
    stream::{Expected, Stream},
};

/// For each plain name, the fingerprint of the first judge that gave a verdict under it.
#[derive(Clone)]
pub struct JudgeNames(pub(crate) Stream);

impl JudgeNames {
    pub async fn open(bus: &Bus) -> Result<Self, Unavailable> {
        bus.streams.open(&["judges.>"], kept_for_ever("JUDGES")).await.map(Self)
    }

    /// The name that the judge has, or would get now.
    pub async fn of(&self, judge: &Identity) -> Result<String, Unavailable> {
        Ok(judge.name(self.holder(judge).await?.as_deref()))
    }

    /// The name that the judge has from now on.
    pub async fn claim(&self, judge: &Identity) -> Result<String, Unavailable> {
        if let Some(fingerprint) = judge.fingerprint()
            && self.holder(judge).await?.is_none()
        {
            // If another judge has been quicker, nothing is stored.
            self.0.append_if(subject(judge), Expected::after(0), fingerprint.into()).await?;
        }
        self.of(judge).await
    }

    async fn holder(&self, judge: &Identity) -> Result<Option<String>, Unavailable> {
        let claim = self.0.last(&subject(judge)).await?;
        Ok(claim.map(|claim| String::from_utf8_lossy(&claim.payload).into_owned()))
    }
}

/// A name may hold characters that a subject may not.
fn subject(judge: &Identity) -> String {
    format!("judges.{}", judge::fingerprint([judge.plain_name()]))
}

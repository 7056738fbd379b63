//! Which id each submission request is being given.

use futures_util::TryStreamExt;
use prost::Message;
use tiltyard_domain::event::Sequence;
use tiltyard_wire::events::Reservation;

use crate::{Unavailable, stream::Stream};

#[derive(Clone)]
pub struct Reservations(pub(crate) Stream);

impl Reservations {
    /// The latest reservation under a request's key, and its sequence (0 for none).
    pub async fn latest(&self, key: &str) -> Result<(Sequence, Option<Reservation>), Unavailable> {
        let all: Vec<_> = self.0.read(subject(key), 0, false).try_collect().await?;
        Ok(all
            .last()
            .map_or((0, None), |last| (last.sequence, Reservation::decode(&*last.payload).ok())))
    }

    /// Does nothing if the reservation at `last` is no longer the latest.
    pub async fn replace(
        &self,
        key: &str,
        last: Sequence,
        reservation: &Reservation,
    ) -> Result<(), Unavailable> {
        self.0.append_after(subject(key), last, reservation.encode_to_vec()).await.map(drop)
    }
}

fn subject(key: &str) -> String {
    format!("requests.{key}")
}

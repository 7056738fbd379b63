//! Which id each submission request is being given.

use prost::Message;
use tiltyard_domain::event::Sequence;
use tiltyard_wire::events::Reservation;

use crate::{
    Bus, Unavailable,
    bus::kept_for_ever,
    stream::{Expected, Stream},
};

#[derive(Clone)]
pub struct Reservations(pub(crate) Stream);

impl Reservations {
    pub async fn open(bus: &Bus) -> Result<Self, Unavailable> {
        bus.streams.open(&["requests.>"], kept_for_ever("REQUESTS")).await.map(Self)
    }

    /// The latest reservation under a request's key, and its sequence (0 for none).
    pub async fn latest(&self, key: &str) -> Result<(Sequence, Option<Reservation>), Unavailable> {
        Ok(self
            .0
            .last(&subject(key))
            .await?
            .map_or((0, None), |last| (last.sequence, Reservation::decode(&*last.payload).ok())))
    }

    /// Does nothing if the reservation at `last` is no longer the latest.
    pub async fn replace(
        &self,
        key: &str,
        last: Sequence,
        reservation: &Reservation,
    ) -> Result<(), Unavailable> {
        self.0
            .append_if(subject(key), Expected::after(last), reservation.encode_to_vec())
            .await
            .map(drop)
    }
}

fn subject(key: &str) -> String {
    format!("requests.{key}")
}

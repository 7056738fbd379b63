//! Remembers where each service answers, so that a chat does not depend on the API server.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use tiltyard_domain::id::ServiceName;

const FRESH_FOR: Duration = Duration::from_mins(1);
/// After this long without a call, a service is probably gone.
const KEPT_FOR: Duration = Duration::from_hours(24);

#[derive(Clone, Default)]
pub(super) struct Addresses(Arc<Mutex<HashMap<ServiceName, (String, Instant)>>>);

impl Addresses {
    /// With whether it is due to be looked up again. Only one caller is told so.
    pub(super) fn get(&self, service: &ServiceName) -> Option<(String, bool)> {
        let mut all = self.lock();
        let (url, checked) = all.get_mut(service)?;
        let is_due = checked.elapsed() > FRESH_FOR;
        if is_due {
            *checked = Instant::now();
        }
        Some((url.clone(), is_due))
    }

    pub(super) fn set(&self, service: &ServiceName, url: Option<String>) {
        let mut all = self.lock();
        all.retain(|other, (_, checked)| other != service && checked.elapsed() < KEPT_FOR);
        all.extend(url.map(|url| (service.clone(), (url, Instant::now()))));
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<ServiceName, (String, Instant)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

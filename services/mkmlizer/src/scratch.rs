//! Clears this machine's model cache of what cancelled and replaced attempts left, and of the bases
//! that nobody refers to. The deleter does that too, but in a cluster it has another disk.

use std::convert::Infallible;

use tiltyard_domain::event::Stage;
use tiltyard_host::process::blocking;
use tiltyard_log::Service;
use tiltyard_store::BaseCache;

pub(crate) async fn sweep_for_ever(
    Service { bus, data_dir, settings, .. }: &Service,
) -> Infallible {
    loop {
        tokio::time::sleep(settings.worker.sweep_interval).await;
        let bases = BaseCache(data_dir.bases());
        if let Ok(kept) = bus.catalog.read(|roster| bases.referred_to(roster.live.values())).await {
            blocking(move || bases.keep_only(&kept)).await;
        }
        for service in data_dir.cached_services() {
            let owner = bus.events.history(&service).await.ok().and_then(|it| it.submission());
            // A submission is quantized only once.
            if owner.is_some_and(|owner| owner.stage() != Some(Stage::Quantize)) {
                tokio::fs::remove_dir_all(data_dir.model_cache(&service)).await.ok();
            }
        }
    }
}

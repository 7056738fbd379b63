//! Chooses the cluster.

use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use tiltyard_host::{
    net::inside_client,
    settings::{Backend, positive_duration},
};
use tiltyard_log::Service;

use crate::{
    cluster::Cluster,
    kserve::{self, KServe, Namespace},
    local::Processes,
};

#[derive(Clone, clap::Args)]
pub struct ClusterSettings {
    /// The Kubernetes namespace of the InferenceServices
    #[arg(long, env = "TILTYARD_NAMESPACE", default_value = "tiltyard-models")]
    pub namespace: Namespace,
    /// How to reach Kubernetes [default: the pod's service account; never ~/.kube/config]
    #[arg(long, env = "TILTYARD_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// On KServe, the key that every predictor asks for
    #[arg(long, env = "TILTYARD_PREDICTOR_KEY", hide_env_values = true, value_name = "KEY")]
    predictor_key: Option<String>,
    /// How long Kubernetes may take to delete an InferenceService
    #[arg(long, env = "TILTYARD_DELETE_LIMIT", default_value = "5m", value_parser = positive_duration)]
    delete_limit: Duration,
}

impl ClusterSettings {
    pub async fn open(self, service: &Service) -> anyhow::Result<Cluster> {
        let settings = &service.settings;
        let http = inside_client(&settings.trust, settings.tls.tls_cert.is_some())?;
        Ok(match settings.backend {
            Backend::Local => Cluster::Local(Processes::new(service.data_dir.services(), http)),
            Backend::Kserve => {
                let key = self.predictor_key.filter(|key| !key.is_empty()).context(
                    "the kserve backend needs TILTYARD_PREDICTOR_KEY; give it the key that is in the predictors' Secret",
                )?;
                let client = kserve::connect(self.kubeconfig.as_deref()).await?;
                Cluster::KServe(KServe::new(client, self.namespace, http, key, self.delete_limit))
            }
        })
    }
}

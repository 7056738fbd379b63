//! The experiments' gRPC API.

use std::sync::Arc;

use tiltyard_wire::experiments::{experiment_service_server::ExperimentService, *};
use tonic::{Request, Response};

use super::Experiments;
use crate::{
    access::Access,
    error::{Answer, to_status},
};

const LISTED_MAX: usize = 1000;

pub(crate) struct Api {
    pub(crate) access: Access,
    pub(crate) experiments: Arc<Experiments>,
}

#[tonic::async_trait]
impl ExperimentService for Api {
    async fn prepare_experiment(
        &self,
        request: Request<PrepareExperimentRequest>,
    ) -> Answer<PrepareExperimentResponse> {
        let (caller, request) = self.access.open(request).await?;
        let awaited = self.experiments.prepare_judge(&caller, request).await?;
        Ok(Response::new(PrepareExperimentResponse { awaited }))
    }

    async fn start_experiment(
        &self,
        request: Request<StartExperimentRequest>,
    ) -> Answer<StartExperimentResponse> {
        let (caller, request) = self.access.open(request).await?;
        let (started, warnings) = self.experiments.start(&caller, request).await?;
        let experiment = Some(self.experiments.view(&started).await.map_err(to_status)?);
        Ok(Response::new(StartExperimentResponse { experiment, warnings }))
    }

    async fn get_experiment(
        &self,
        request: Request<GetExperimentRequest>,
    ) -> Answer<GetExperimentResponse> {
        let (caller, request) = self.access.open(request).await?;
        let found = self.experiments.find(&caller, &request.experiment_id).await?;
        self.experiments.refresh_agreement(&found).await.map_err(to_status)?;
        let experiment = Some(self.experiments.view(&found).await.map_err(to_status)?);
        Ok(Response::new(GetExperimentResponse { experiment }))
    }

    async fn list_experiments(
        &self,
        request: Request<ListExperimentsRequest>,
    ) -> Answer<ListExperimentsResponse> {
        let (caller, _) = self.access.open(request).await?;
        let all = self.experiments.visible_to(&caller).await.map_err(to_status)?;
        let mut experiments = Vec::new();
        for one in &all[all.len().saturating_sub(LISTED_MAX)..] {
            experiments.push(self.experiments.view(one).await.map_err(to_status)?);
        }
        Ok(Response::new(ListExperimentsResponse { experiments }))
    }

    async fn get_report(&self, request: Request<GetReportRequest>) -> Answer<GetReportResponse> {
        let (caller, request) = self.access.open(request).await?;
        let found = self.experiments.find(&caller, &request.experiment_id).await?;
        self.experiments.refresh_agreement(&found).await.map_err(to_status)?;
        self.experiments.report(&found).await.map(Response::new)
    }

    async fn teardown_experiment(
        &self,
        request: Request<TeardownExperimentRequest>,
    ) -> Answer<TeardownExperimentResponse> {
        let (caller, request) = self.access.open(request).await?;
        let found = self.experiments.find(&caller, &request.experiment_id).await?;
        self.experiments.tear_down(&caller, &found.id).await.map(Response::new).map_err(to_status)
    }
}

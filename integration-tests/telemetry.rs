//! Traces, metrics, health and logs.

use std::{
    collections::BTreeSet,
    fs,
    sync::{Arc, Mutex},
};

use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    common::v1::any_value::Value::StringValue,
    trace::v1::Span,
};
use rustix::process::Signal;
use serde_json::Value;
use tokio::net::TcpListener;
use tonic::{Request, Response, Status, service::Routes};

use crate::{
    harness::{Platform, assert_in_order, eventually, files_under, fixture, http, read_json, send},
    intake::request,
};

/// Each span with the name of its service.
#[derive(Clone, Default)]
struct Receiver(Arc<Mutex<Vec<(String, Span)>>>);

#[tonic::async_trait]
impl TraceService for Receiver {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        for batch in request.into_inner().resource_spans {
            let name = batch
                .resource
                .unwrap()
                .attributes
                .into_iter()
                .find(|one| one.key == "service.name");
            let Some(StringValue(service)) = name.unwrap().value.unwrap().value else {
                panic!("it has no name")
            };
            let spans = batch.scope_spans.into_iter().flat_map(|scope| scope.spans);
            self.0.lock().unwrap().extend(spans.map(|span| (service.clone(), span)));
        }
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

#[tokio::test]
async fn one_trace_follows_a_submission_from_its_sender_through_every_service() {
    const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
    let (receiver, listener) =
        (Receiver::default(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let collector = format!("http://{}", listener.local_addr().unwrap());
    let routes = Routes::new(TraceServiceServer::new(receiver.clone())).into_axum_router();
    tokio::spawn(axum::serve(listener, routes).into_future());
    let variables =
        [("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector), ("OTEL_BSP_SCHEDULE_DELAY", "50")];
    let platform = Platform::start(&variables).await;

    let mut headers = async_nats::HeaderMap::new();
    headers.insert("traceparent", format!("00-{TRACE}-b7ad6b7169203331-01"));
    let payload = request("", &fixture("tiny-llama")).into();
    platform
        .nats()
        .await
        .request_with_headers("tiltyard.submit.ada", headers, payload)
        .await
        .unwrap();
    eventually("intake", async || {
        platform.output(&["status", "tiny-llama_v1"]).await.status.success().then_some(())
    })
    .await;
    platform.at_rest("tiny-llama_v1").await;
    platform.json(&["teardown", "tiny-llama_v1", "--wait"]).await;

    let all = [
        "deleter",
        "deployer",
        "deployment-manager",
        "mkmlizer",
        "predictor",
        "scorer",
        "stress-checker",
    ];
    let spans = eventually("spans of every service", async || {
        let spans = receiver.0.lock().unwrap().clone();
        let services: BTreeSet<_> =
            spans.iter().map(|(service, _)| service.replace("tiltyard-", "")).collect();
        services.iter().eq(all).then_some(spans)
    })
    .await;
    assert!(spans.iter().all(|(_, span)| hex::encode(&span.trace_id) == TRACE), "{spans:#?}");
    let named = |name: &str| &spans.iter().find(|(_, span)| span.name == name).unwrap().1;
    assert_eq!(named("MKMLizer").parent_span_id, named("intake").span_id);
    assert!(spans.iter().any(|(service, span)| service == "tiltyard-predictor"
        && span.parent_span_id == named("StressChecker").span_id));
}

#[tokio::test]
async fn every_service_has_health_routes_metrics_and_json_logs() {
    let platform =
        Platform::start(&[("TILTYARD_LOG_FORMAT", "json"), ("TILTYARD_SWEEP_INTERVAL", "100ms")])
            .await;
    platform.at_rest(&platform.submit(&[&fixture("tiny-llama")]).await).await;
    let monitors = read_json(platform.data("connection.json"))["monitors"].take();
    let get =
        async |url: &str, path: &str| http().get(format!("{url}/{path}")).send().await.unwrap();
    let of = |service: &str| monitors[service].as_str().unwrap();
    assert_eq!(monitors.as_object().unwrap().len(), 7);
    for service in monitors.as_object().unwrap().keys() {
        for path in ["healthz", "readyz", "metrics"] {
            assert_eq!(get(of(service), path).await.status(), 200, "{service}/{path}");
        }
    }
    let predictor = platform.predictor_file("url");
    for (url, sample) in [
        (
            of("mkmlizer"),
            r#"tiltyard_attempt_seconds_count{stage="quantize",outcome="succeeded"} 1"#,
        ),
        (of("deployment-manager"), r#"tiltyard_submissions{state="deployed"} 1"#),
        (&predictor, r#"tiltyard_request_seconds_count{route="/v1/completions",status="200"} 1"#),
    ] {
        eventually(sample, async || {
            get(url, "metrics").await.text().await.unwrap().contains(sample).then_some(())
        })
        .await;
    }

    for file in files_under(platform.data("logs")).iter().filter(|file| *file != "nats-server.log")
    {
        for line in fs::read_to_string(platform.data(&format!("logs/{file}"))).unwrap().lines() {
            assert!(serde_json::from_str::<Value>(line).unwrap()["message"].is_string(), "{line}");
        }
    }
    let log = fs::read_to_string(platform.data("logs/deployer.log")).unwrap();
    assert_in_order(&log, &[r#""level":"INFO""#, r#""service":"tiny-llama-v1""#]);

    let nats = platform.pids("nats-server")[0];
    send(Signal::STOP, nats);
    let (alive, ready) = (get(of("deleter"), "healthz").await, get(of("deleter"), "readyz").await);
    send(Signal::CONT, nats);
    assert_eq!((alive.status().as_u16(), ready.status().as_u16()), (200, 503));
}

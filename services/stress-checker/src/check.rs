//! Five requests in turn, then a few at once.

use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, try_join_all};
use tiltyard_domain::{
    chat::{ChatRequest, TokenLimits},
    event::StressReport,
    failure::{Failure, Fault},
    id::SubmissionId,
    latency::{Latencies, PERCENTILES},
    spec::GenerationParams,
    text::excerpt,
};
use tiltyard_serving::{CallError, Connection, EndpointError, waiting_out_rate_limits};

use crate::workload::{self, LIMITS, conversation};

const IN_TURN: usize = 5;
const AT_ONCE: usize = 3;

type Connecting<'a> = BoxFuture<'a, Result<Connection, CallError>>;

pub(crate) struct Check<'a> {
    /// As [`Route::connect`](tiltyard_serving::Route::connect).
    pub(crate) connect: &'a (dyn Fn(u64) -> Connecting<'a> + Sync),
    /// What its replies are held to, if our predictor writes them all.
    pub(crate) params: Option<&'a GenerationParams>,
    /// How many it has, if it is a blend.
    pub(crate) members: usize,
    pub(crate) latency_limit: Duration,
    pub(crate) log: &'a (dyn Fn(String) + Sync),
}

impl Check<'_> {
    pub(crate) async fn run(&self) -> Result<StressReport, Failure> {
        let (log, (greeting, limits)) = (self.log, workload::greeting());
        // The requests below may not reach them all, and each may have an override.
        for member in 0..self.members {
            self.send(&greeting, limits, member, self.latency_limit).await?;
        }
        let (mut times, mut failure) = (Vec::new(), None);
        while times.len() < IN_TURN && failure.is_none() {
            match self.request(times.len(), self.latency_limit).await {
                Ok(seconds) => {
                    log(format!("Received healthy response to inference request in {seconds}s"));
                    times.push(seconds);
                }
                Err(cause) => failure = Some(cause),
            }
        }
        let failed = usize::from(failure.is_some());
        log(format!("{} requests", times.len() + failed));
        log(format!("{failed} failed requests"));
        failure.map_or(Ok(()), Err)?;

        let sequential = Latencies::new(times).expect("there is at least one request");
        for percent in PERCENTILES {
            log(format!("{percent}th percentile: {}", sequential.percentile(percent)));
        }
        log(format!("mean time: {}", sequential.mean()));

        let round = (IN_TURN..IN_TURN + AT_ONCE)
            .map(|number| self.request(number, self.latency_limit * AT_ONCE as u32));
        let concurrent =
            Latencies::new(try_join_all(round).await?).expect("there is at least one request");
        log(format!(
            "{AT_ONCE} concurrent requests answered within {:.3}s",
            concurrent.percentile(100)
        ));
        Ok(StressReport { sequential, concurrent, measured_with: None })
    }

    /// For settings that are as much work as those of `other`, which has passed with `report`.
    pub(crate) async fn run_short(
        &self,
        other: &SubmissionId,
        report: &StressReport,
    ) -> Result<StressReport, Failure> {
        let (chat, limits) = workload::greeting();
        let seconds = self.send(&chat, limits, 0, self.latency_limit).await?;
        (self.log)(format!("Received healthy response to inference request in {seconds}s"));
        let measured = report.measured_with.as_ref().unwrap_or(other);
        (self.log)(format!(
            "Sharing the latencies of {measured}, on the same service and requests of the same size"
        ));
        Ok(StressReport { measured_with: Some(measured.clone()), ..report.clone() })
    }

    async fn request(&self, number: usize, limit: Duration) -> Result<f64, Failure> {
        self.send(&conversation(number), LIMITS, number, limit).await
    }

    /// Returns the seconds that it took, without those of loading the service.
    async fn send(
        &self,
        chat: &ChatRequest,
        limits: TokenLimits,
        number: usize,
        limit: Duration,
    ) -> Result<f64, Failure> {
        let timed = || async {
            let connection = (self.connect)(number as u64).await?;
            let started = Instant::now();
            let reply = connection.chat(chat, Some(limits), limit).await?;
            Ok((reply, started.elapsed().as_secs_f64()))
        };
        let (reply, seconds) =
            waiting_out_rate_limits(timed).await.map_err(|error| match error {
                CallError::TimedOut(_) | CallError::Endpoint(EndpointError::TimedOut(_)) => {
                    too_slow(number, limit)
                }
                other => other.into(),
            })?;
        let Some(GenerationParams { best_of, stopping_words, .. }) = self.params else {
            return Ok(seconds);
        };
        let has_stop = |text: &str| stopping_words.iter().any(|word| text.contains(word));
        let problem = if reply.candidates.len() != *best_of as usize {
            format!("{} candidates, not {best_of}", reply.candidates.len())
        } else if reply.candidates.iter().any(|candidate| has_stop(&candidate.text)) {
            "a candidate goes on past a stopping word".to_owned()
        } else {
            return Ok(seconds);
        };
        Err(CallError::Malformed { problem, body: excerpt(&format!("{:?}", reply.candidates)) }
            .into())
    }
}

fn too_slow(number: usize, limit: Duration) -> Failure {
    let which = if number < IN_TURN {
        format!("request {} of {IN_TURN}", number + 1)
    } else {
        "a concurrent request".to_owned()
    };
    Failure::new(
        Fault::Passing,
        "latency_limit_exceeded",
        format!("{which} missed the latency limit of {}s", limit.as_secs_f64()),
        "Lower best_of, use a smaller model, or have the operator raise TILTYARD_LATENCY_LIMIT",
    )
}

#[cfg(test)]
mod tests {
    //! Against a mock predictor, since the real one does not answer nonsense.

    use axum::http::StatusCode;
    use futures_util::FutureExt;
    use serde_json::{Value, json};
    use tiltyard_domain::id::ServiceName;
    use tiltyard_host::net::{Trust, inside_client};
    use tiltyard_serving::PredictorClient;
    use tokio::net::TcpListener;

    use super::*;

    async fn check(status: StatusCode, body: Value) -> Result<StressReport, Failure> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (http, service) =
            (inside_client(&Trust::default(), false).unwrap(), ServiceName::parse("m-v1").unwrap());
        let client = || PredictorClient::new(http.clone(), &url, &service, "");
        let stopping_words = vec!["\n".to_owned()];
        let check = Check {
            connect: &|_| async { client().map(Connection::Predictor) }.boxed(),
            params: Some(&GenerationParams {
                best_of: 2,
                stopping_words,
                ..GenerationParams::default()
            }),
            members: 0,
            latency_limit: Duration::from_secs(60),
            log: &drop,
        };
        tokio::select! {
            result = check.run() => result,
            _ = axum::serve(listener, axum::Router::new().fallback((status, body.to_string()))) => unreachable!(),
        }
    }

    fn reply(output: Value, candidates: &[(&str, Value)]) -> Value {
        let candidates: Vec<_> =
            candidates.iter().map(|(text, score)| json!({"text": text, "score": score})).collect();
        json!({"predictions": [{"model_input": "", "model_output": output, "candidates": candidates}]})
    }

    #[tokio::test]
    async fn a_sound_reply_passes() {
        let report = check(StatusCode::OK, reply(json!("a"), &[("a", json!(2)), ("b", json!(1))]))
            .await
            .unwrap();
        assert_eq!((report.sequential.seconds().len(), report.concurrent.seconds().len()), (5, 3));
    }

    #[tokio::test]
    async fn a_malformed_reply_fails_with_what_is_wrong_and_an_excerpt() {
        let (a, one) = (("a", json!(2)), json!(1));
        for (body, expected) in [
            (json!("<html>teapot</html>"), "<html>teapot</html>"),
            (reply(Value::Null, &[a.clone(), a.clone()]), "invalid type: null, expected a string"),
            (
                reply(json!("a"), &[a.clone(), ("b", Value::Null)]),
                "invalid type: null, expected f32",
            ),
            (reply(json!("z"), &[a.clone(), a.clone()]), "model_output is not the first candidate"),
            (reply(json!("a"), std::slice::from_ref(&a)), "1 candidates, not 2"),
            (reply(json!("a"), &[a.clone(), ("b\nYou: c", one)]), "past a stopping word"),
        ] {
            let failure = check(StatusCode::OK, body).await.unwrap_err();
            assert_eq!(failure.code, "malformed_reply");
            assert!(failure.cause.contains(expected), "{failure}");
        }
    }

    #[tokio::test]
    async fn a_refusal_is_the_submitters_to_fix_and_a_server_error_is_not() {
        let refused =
            check(StatusCode::BAD_REQUEST, json!({"error": "too long"})).await.unwrap_err();
        assert_eq!(
            (refused.fault, refused.cause.ends_with(": too long")),
            (Fault::Submitter, true)
        );
        assert_eq!(
            check(StatusCode::BAD_GATEWAY, json!({})).await.unwrap_err().fault,
            Fault::Passing
        );
    }
}

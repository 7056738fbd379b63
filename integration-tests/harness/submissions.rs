//! Submitting, and waiting on what comes of it, wherever the platform runs.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::{Cli, Scratch, eventually};

/// How long a submission that has ended can still get a line of its log, or expire.
const AFTERMATH: Duration = Duration::from_secs(20);

impl Cli {
    /// Returns the id.
    pub(crate) async fn submit(&self, arguments: &[&str]) -> String {
        self.json(&[&["submit"], arguments].concat()).await["submission_id"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// Submits the spec, and returns the record once no stage is due.
    pub(crate) async fn settle(&self, spec: &Value) -> Value {
        let scratch = Scratch::new();
        std::fs::write(scratch.path("spec.json"), spec.to_string()).unwrap();
        self.at_rest(&self.submit(&[&scratch.path("spec.json")]).await).await
    }

    /// The record, once no stage is due.
    pub(crate) async fn at_rest(&self, id: &str) -> Value {
        eventually("the submission to come to rest", async || {
            Some(self.json(&["status", id]).await).filter(|record| record["stage"].is_null())
        })
        .await
    }

    /// What it waits for, once it does.
    pub(crate) async fn waiting(&self, id: &str) -> Value {
        eventually("the submission to wait", async || {
            let mut record = self.json(&["status", id]).await;
            assert_eq!(record["status"], "pending", "{record}");
            Some(record["waiting"].take()).filter(|waiting| !waiting.is_null())
        })
        .await
    }

    /// Fails at once if the submission has ended, and `look` still finds nothing.
    async fn until<T>(&self, id: &str, what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
        let mut ended_since = None;
        eventually(what, async || {
            let found = look().await;
            if found.is_none() {
                let record = self.json(&["status", id]).await;
                let has_ended = record["stage"].is_null()
                    && (record["status"] == "failed" || record["status"] == "torndown");
                ended_since = has_ended.then(|| ended_since.unwrap_or_else(Instant::now));
                let is_hopeless = ended_since.is_some_and(|since| since.elapsed() > AFTERMATH);
                assert!(!is_hopeless, "{what} cannot come any more: {record}");
            }
            found
        })
        .await
    }

    pub(crate) async fn until_status(&self, id: &str, status: &str) -> Value {
        let look = async || {
            Some(self.json(&["status", id]).await).filter(|record| record["status"] == status)
        };
        self.until(id, status, look).await
    }

    pub(crate) async fn until_fact(&self, id: &str, kind: &str) {
        self.until(id, kind, async || self.story(id).await.contains(kind).then_some(())).await;
    }

    /// The log, once it has the text. The lines that announce a fact come just after that fact.
    pub(crate) async fn log_up_to(&self, id: &str, text: &str) -> String {
        let look = async || Some(self.text(&["logs", id]).await).filter(|log| log.contains(text));
        self.until(id, text, look).await
    }

    /// The types of its facts.
    pub(crate) async fn story(&self, id: &str) -> String {
        let history = self.json(&["history", id]).await;
        let types: Vec<_> =
            history.as_array().unwrap().iter().map(|fact| fact["type"].as_str().unwrap()).collect();
        types.join(" ")
    }

    /// As [`Self::json`], for a command that may be repeated until the platform answers.
    pub(crate) async fn json_at_last(&self, arguments: &[&str]) -> Value {
        eventually(&arguments.join(" "), async || {
            let output = self.output(&[arguments, &["--json"]].concat()).await;
            output.status.success().then(|| serde_json::from_slice(&output.stdout).unwrap())
        })
        .await
    }
}

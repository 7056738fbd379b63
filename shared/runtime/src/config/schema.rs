//! Every setting of every program, with its type. What each means is said where it is declared as
//! a flag, and a test holds the two to each other.

use std::{env, net::SocketAddr, path::Path};

use tiltyard_domain::spec::nearest;
use toml::Value;

use crate::{process::TETHERED, settings::bytes};

const PREFIX: &str = "TILTYARD_";

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Text,
    OneOf(&'static [&'static str]),
    Words,
    /// A relative one starts from the file's folder.
    Path,
    Paths,
    Address,
    Count,
    Share,
    Size,
    Time,
    Switch,
}

const SETTINGS: &[(&str, Kind)] = &[
    ("AWS_ACCESS_KEY_ID", Kind::Text),
    ("AWS_REGION", Kind::Text),
    ("AWS_SECRET_ACCESS_KEY", Kind::Text),
    ("AWS_SESSION_TOKEN", Kind::Text),
    ("HF_ENDPOINT", Kind::Text),
    ("HF_TOKEN", Kind::Text),
    ("OTEL_EXPORTER_OTLP_ENDPOINT", Kind::Text),
    ("TILTYARD_ADMIN_TOKEN", Kind::Text),
    ("TILTYARD_ALLOW_PLAINTEXT", Kind::Switch),
    ("TILTYARD_ANCHOR", Kind::Text),
    ("TILTYARD_ATTEMPTS", Kind::Count),
    ("TILTYARD_BACKEND", Kind::OneOf(&["local", "kserve"])),
    ("TILTYARD_BACKGROUND_NICE", Kind::Count),
    ("TILTYARD_BATTLES_PER_MINUTE", Kind::Count),
    ("TILTYARD_BEHIND_PROXY", Kind::Switch),
    ("TILTYARD_CACHE_SIZE", Kind::Size),
    ("TILTYARD_CACHE_TOKENS", Kind::Count),
    ("TILTYARD_CHARACTER_JUDGE", Kind::Text),
    ("TILTYARD_COMPETITION", Kind::Switch),
    ("TILTYARD_CONVERSATIONS", Kind::Path),
    ("TILTYARD_CONVERSATION_LIMIT", Kind::Count),
    ("TILTYARD_COUNTING_JUDGE", Kind::Text),
    ("TILTYARD_CRASH_LIMIT", Kind::Count),
    ("TILTYARD_DATA_DIR", Kind::Path),
    ("TILTYARD_DELETE_LIMIT", Kind::Time),
    ("TILTYARD_DEVICE", Kind::OneOf(&["auto", "cpu", "cuda"])),
    ("TILTYARD_ELIGIBLE_BATTLES", Kind::Count),
    ("TILTYARD_ELIGIBLE_VERDICTS", Kind::Count),
    ("TILTYARD_FOLDER_ROOTS", Kind::Paths),
    ("TILTYARD_GPU_MEMORY", Kind::Size),
    ("TILTYARD_GPU_NODE_SELECTOR", Kind::Words),
    ("TILTYARD_GPU_RESOURCE", Kind::Text),
    ("TILTYARD_GRPC_LISTEN", Kind::Address),
    ("TILTYARD_GUEST_KEY", Kind::Text),
    ("TILTYARD_GUEST_RATE_LIMIT", Kind::Count),
    ("TILTYARD_GUEST_VOTES", Kind::Count),
    ("TILTYARD_HEALTH_INTERVAL", Kind::Time),
    ("TILTYARD_HF_AUTH_TOKEN", Kind::Text),
    ("TILTYARD_HTTP_LISTEN", Kind::Address),
    ("TILTYARD_JUDGE_KEY", Kind::Text),
    ("TILTYARD_JUDGE_MODEL", Kind::Text),
    ("TILTYARD_JUDGE_URL", Kind::Text),
    ("TILTYARD_KEEP_FAILED", Kind::Time),
    ("TILTYARD_KEEP_INACTIVE", Kind::Time),
    ("TILTYARD_KUBECONFIG", Kind::Path),
    ("TILTYARD_LATENCY_LIMIT", Kind::Time),
    ("TILTYARD_LEASE", Kind::Time),
    ("TILTYARD_LIVE_MODELS_MIN", Kind::Count),
    ("TILTYARD_LOAD_GRACE", Kind::Time),
    ("TILTYARD_LOG", Kind::Text),
    ("TILTYARD_LOG_FORMAT", Kind::OneOf(&["text", "json"])),
    ("TILTYARD_MAX_MODEL_SIZE", Kind::Size),
    ("TILTYARD_MEMORY_BUDGET", Kind::Size),
    ("TILTYARD_MODEL_BUCKET", Kind::Text),
    ("TILTYARD_MODEL_QUOTA", Kind::Count),
    ("TILTYARD_MONITOR_LISTEN", Kind::Address),
    ("TILTYARD_NAMESPACE", Kind::Text),
    ("TILTYARD_NATS_PASSWORD", Kind::Text),
    ("TILTYARD_NATS_REPLICAS", Kind::Count),
    ("TILTYARD_NATS_SERVER", Kind::Path),
    ("TILTYARD_NATS_URL", Kind::Words),
    ("TILTYARD_NATS_USER", Kind::Text),
    ("TILTYARD_NODE_SELECTOR", Kind::Words),
    ("TILTYARD_OVERLAY", Kind::Path),
    ("TILTYARD_PREDICTOR", Kind::Path),
    ("TILTYARD_PREDICTOR_CPUS", Kind::Count),
    ("TILTYARD_PREDICTOR_IMAGE", Kind::Text),
    ("TILTYARD_PREDICTOR_KEY", Kind::Text),
    ("TILTYARD_PREDICTOR_SECRET", Kind::Text),
    ("TILTYARD_PREFIX_CACHE_MB", Kind::Count),
    ("TILTYARD_PUBLIC", Kind::Words),
    ("TILTYARD_QUEUE", Kind::Count),
    ("TILTYARD_RATE_LIMIT", Kind::Count),
    ("TILTYARD_READY_LIMIT", Kind::Time),
    ("TILTYARD_REPLICAS_MAX", Kind::Count),
    ("TILTYARD_REPLICAS_MIN", Kind::Count),
    ("TILTYARD_RETIRE_BY", Kind::OneOf(&["human", "judged", "nobody"])),
    ("TILTYARD_RETIRE_MARGIN", Kind::Count),
    ("TILTYARD_RETRY_DELAY", Kind::Time),
    ("TILTYARD_REWARD_BUCKET", Kind::Text),
    ("TILTYARD_S3_CA", Kind::Path),
    ("TILTYARD_S3_ENDPOINT", Kind::Text),
    ("TILTYARD_S3_MULTIPART_THRESHOLD", Kind::Size),
    ("TILTYARD_SAFETY_FLOOR", Kind::Share),
    ("TILTYARD_SAFETY_JUDGE", Kind::Text),
    ("TILTYARD_SERVER", Kind::Text),
    ("TILTYARD_SHARD_BYTES", Kind::Count),
    ("TILTYARD_SHARE_HF_TOKEN", Kind::Switch),
    ("TILTYARD_STAGE_DEADLINE", Kind::Time),
    ("TILTYARD_STORAGE_BUDGET", Kind::Size),
    ("TILTYARD_SWEEP_INTERVAL", Kind::Time),
    ("TILTYARD_THREADS", Kind::Count),
    ("TILTYARD_TLS_CA", Kind::Path),
    ("TILTYARD_TLS_CERT", Kind::Path),
    ("TILTYARD_TLS_KEY", Kind::Path),
    ("TILTYARD_TOKEN", Kind::Text),
    ("TILTYARD_UNSAFE_LABELS", Kind::Words),
    ("TILTYARD_VLLM_IMAGE", Kind::Text),
    ("TILTYARD_VLLM_OVERLAY", Kind::Path),
    ("TILTYARD_VOTES_PER_MINUTE", Kind::Count),
    ("TILTYARD_WAIT_LIMIT", Kind::Time),
];

/// The variables that the file can set.
pub fn variables() -> impl Iterator<Item = &'static str> {
    SETTINGS.iter().map(|&(variable, _)| variable)
}

/// Each variable that is set and looks like a slip for one of ours, with the one that it resembles.
pub fn misspelt_variables() -> Vec<(String, &'static str)> {
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let unknown = names.filter(|name| name.starts_with(PREFIX) && name != TETHERED);
    let unknown = unknown.filter(|name| variables().all(|known| known != name));
    unknown.filter_map(|name| resembling(&name).map(|meant| (name, meant))).collect()
}

/// The variable that a key stands for.
pub(super) fn find(key: &str) -> Result<(&'static str, Kind), String> {
    let setting = SETTINGS.iter().find(|(variable, _)| key_of(variable) == key);
    setting.copied().ok_or_else(|| match resembling(key) {
        Some(variable) => format!("is not a setting; did you mean {}?", key_of(variable)),
        None => "is not a setting; docs/configuration.md says which there are".to_owned(),
    })
}

fn key_of(variable: &str) -> String {
    variable.trim_start_matches(PREFIX).to_lowercase()
}

fn resembling(name: &str) -> Option<&'static str> {
    let keys = Vec::from_iter(variables().map(key_of));
    let key = nearest(&key_of(name), keys.iter().map(String::as_str))?;
    variables().find(|variable| key_of(variable) == key)
}

impl Kind {
    /// The value as its variable would have it.
    pub(super) fn read(self, value: &Value, folder: &Path) -> Result<String, String> {
        let text = || value.as_str().map(str::to_owned);
        let count = || value.as_integer().filter(|count| *count >= 0).map(|it| it.to_string());
        let path = |text: String| folder.join(text).display().to_string();
        let list = || match value {
            Value::Array(items) => items.iter().map(|it| it.as_str().map(str::to_owned)).collect(),
            _ => text().map(|one| vec![one]),
        };
        let list = || list().filter(|items: &Vec<String>| !items.is_empty());
        let read = match self {
            Self::Text => text(),
            Self::OneOf(choices) => text().filter(|text| choices.contains(&text.as_str())),
            Self::Words => list().map(|words| words.join(",")),
            Self::Path => text().map(path),
            Self::Paths => list().map(|all| Vec::from_iter(all.into_iter().map(path)).join(":")),
            Self::Address => text().filter(|text| text.parse::<SocketAddr>().is_ok()),
            Self::Count => count(),
            Self::Share => (value.as_float().or(value.as_integer().map(|whole| whole as f64)))
                .filter(|share| (0.0..=1.0).contains(share))
                .map(|share| share.to_string()),
            Self::Size => count().or_else(|| text().filter(|text| bytes(text).is_ok())),
            Self::Time => text().filter(|text| humantime::parse_duration(text).is_ok()),
            Self::Switch => value.as_bool().map(|on| on.to_string()),
        };
        read.ok_or_else(|| format!("use {}", self.described()))
    }

    fn described(self) -> String {
        let words = match self {
            Self::OneOf(choices) => return format!("one of {}", choices.join(", ")),
            Self::Text | Self::Path => "text in quotes",
            Self::Words | Self::Paths => r#"a list such as ["a", "b"], or leave it out"#,
            Self::Address => r#"an address and a port, such as "0.0.0.0:8080""#,
            Self::Count => "a whole number, without quotes",
            Self::Share => "a number from 0 to 1, without quotes",
            Self::Size => r#"a size such as "500MB" or "20GB""#,
            Self::Time => r#"a time such as "30s" or "2h""#,
            Self::Switch => "true or false, without quotes",
        };
        words.to_owned()
    }
}

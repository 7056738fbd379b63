//! The Hugging Face Hub: pin a commit, list its files, download and check them.

mod download;
mod error;
mod reader;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::Context;
use reqwest::{Response, StatusCode, Url, header};
use serde::{Deserialize, de::DeserializeOwned};
use tiltyard_domain::{artifact::is_plain_name, text::with_sources};

pub(crate) use self::{error::HubError, reader::Interruption};

const CONNECT_LIMIT: Duration = Duration::from_secs(15);
/// Long, because a caching mirror may fetch a whole file before it sends a byte.
const SILENCE_LIMIT: Duration = Duration::from_mins(5);
const LISTING_PAGES_MAX: usize = 100;

#[derive(Clone, clap::Args)]
pub(crate) struct HubSettings {
    /// The Hub, or a mirror of it
    #[arg(long, env = "HF_ENDPOINT", default_value = "https://huggingface.co", value_name = "URL")]
    hf_endpoint: Url,
    /// For private and gated repositories
    #[arg(long, env = "HF_TOKEN", hide_env_values = true)]
    hf_token: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Hub {
    http: reqwest::Client,
    settings: HubSettings,
}

/// A repository at one commit.
pub(crate) struct Snapshot {
    pub(crate) repo: String,
    pub(crate) commit: String,
    /// Those at the top of the repository.
    pub(crate) files: Vec<RemoteFile>,
}

#[derive(Clone, Deserialize)]
pub(crate) struct RemoteFile {
    pub(crate) path: String,
    #[serde(default)]
    pub(crate) size: u64,
    /// Git's SHA-1 of the blob.
    oid: String,
    lfs: Option<LargeFile>,
    #[serde(default, rename = "type")]
    kind: String,
}

impl RemoteFile {
    /// In hex. A download is held to it.
    pub(crate) fn checksum(&self) -> &str {
        self.lfs.as_ref().map_or(&self.oid, |large| &large.oid)
    }
}

impl Snapshot {
    pub(crate) fn file(&self, name: &str) -> Option<&RemoteFile> {
        self.files.iter().find(|file| file.path == name)
    }
}

#[derive(Clone, Deserialize)]
struct LargeFile {
    /// SHA-256 of the content.
    oid: String,
}

impl Hub {
    /// Trusts the system's TLS roots.
    pub(crate) fn new(mut settings: HubSettings) -> anyhow::Result<Self> {
        let endpoint = &settings.hf_endpoint;
        anyhow::ensure!(
            matches!(endpoint.scheme(), "http" | "https"),
            "HF_ENDPOINT is {endpoint}; give an http or https URL"
        );
        settings.hf_token = settings.hf_token.as_deref().and_then(tidy);
        let http = tiltyard_runtime::net::client_builder()
            .user_agent(concat!("tiltyard/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_LIMIT)
            .read_timeout(SILENCE_LIMIT)
            .build()
            .context("cannot set up TLS; install the system's CA certificates")?;
        Ok(Self { http, settings })
    }

    /// The operator's token is not used even if this one is blank.
    pub(crate) fn with_token(&self, token: &str) -> Self {
        let settings = HubSettings { hf_token: tidy(token), ..self.settings.clone() };
        Self { http: self.http.clone(), settings }
    }

    pub(crate) async fn snapshot(&self, repo: &str, revision: &str) -> Result<Snapshot, HubError> {
        #[derive(Deserialize)]
        struct Revision {
            sha: String,
        }
        let asked = || format!("{repo} at revision {revision}");
        let url = self.url(&["api", "models"], repo, &["revision", revision]);
        let Revision { sha: commit } = json(self.get(url, None, &asked()).await?).await?;
        // It becomes part of a path.
        if commit.is_empty() || !commit.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(HubError::Unavailable(format!("it named {commit:?} as a commit")));
        }

        let mut files = Vec::new();
        let mut url = self.url(&["api", "models"], repo, &["tree", &commit]);
        for _ in 0..LISTING_PAGES_MAX {
            let page = self.get(url, None, &asked()).await?;
            let next = self.next_page(&page);
            files.extend(json::<Vec<RemoteFile>>(page).await?);
            match next {
                Some(next) => url = next,
                None => break,
            }
        }
        files.retain(|file: &RemoteFile| file.kind != "directory" && is_plain_name(&file.path));
        Ok(Snapshot { repo: repo.to_owned(), commit, files })
    }

    fn url(&self, before: &[&str], repo: &str, after: &[&str]) -> Url {
        let mut url = self.settings.hf_endpoint.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(before).extend(repo.split('/')).extend(after);
        }
        url
    }

    /// Only the link's query is used, so that the token goes nowhere but to the endpoint.
    fn next_page(&self, page: &Response) -> Option<Url> {
        let links = page.headers().get(header::LINK)?.to_str().ok()?;
        let (link, _) = links
            .split(',')
            .find(|link| link.contains(r#"rel="next""#))?
            .trim()
            .strip_prefix('<')?
            .split_once('>')?;
        let mut next = self.settings.hf_endpoint.join(page.url().path()).ok()?;
        next.set_query(page.url().join(link).ok()?.query());
        Some(next)
    }

    /// The Hub lists a gated repository to anyone, and refuses only its files.
    pub(crate) async fn check_access(
        &self,
        snapshot: &Snapshot,
        file: &str,
    ) -> Result<(), HubError> {
        let url = self.url(&[], &snapshot.repo, &["resolve", &snapshot.commit, file]);
        self.send(self.http.head(url), None, &snapshot.repo).await.map(drop)
    }

    async fn get(&self, url: Url, range: Option<String>, what: &str) -> Result<Response, HubError> {
        self.send(self.http.get(url), range, what).await
    }

    /// reqwest drops the token when a redirect leads to another host.
    async fn send(
        &self,
        mut request: reqwest::RequestBuilder,
        range: Option<String>,
        what: &str,
    ) -> Result<Response, HubError> {
        if let Some(token) = &self.settings.hf_token {
            if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
                return Err(HubError::MalformedToken);
            }
            request = request.bearer_auth(token);
        }
        if let Some(range) = range {
            request = request.header(header::RANGE, format!("bytes={range}"));
        }
        let response = request.send().await.map_err(unavailable)?;
        let what = what.to_owned();
        match response.status() {
            status if status.is_success() => Ok(response),
            // Without a token the Hub answers 401 for a repository that does not exist.
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND) => {
                let is_gated =
                    response.headers().get("x-error-code").is_some_and(|code| code == "GatedRepo");
                Err(if is_gated {
                    HubError::Gated { what }
                } else {
                    HubError::NotFound { what, status }
                })
            }
            status => Err(HubError::Unavailable(format!("it answered {status} for {what}"))),
        }
    }
}

fn tidy(token: &str) -> Option<String> {
    Some(token.trim().to_owned()).filter(|token| !token.is_empty())
}

async fn json<T: DeserializeOwned>(response: Response) -> Result<T, HubError> {
    response.json().await.map_err(unavailable)
}

/// Without the URL, which after a redirect carries a signature.
fn unavailable(error: reqwest::Error) -> HubError {
    HubError::Unavailable(with_sources(&error.without_url()))
}

//! The Hugging Face Hub: pin a commit, list its files, download and check them.

mod download;
mod error;
mod reader;
#[cfg(test)]
mod tests;
mod token;

use std::time::Duration;

use anyhow::Context;
use reqwest::{RequestBuilder, Response, Url, header};
use serde::{Deserialize, de::DeserializeOwned};
use tiltyard_domain::{artifact::is_plain_name, progress::Report, text::with_sources};
use tiltyard_host::net::read_at_most;
use tiltyard_log::worker::Reporter;

use self::token::{Holder, Token};
pub(crate) use self::{error::HubError, reader::Interruption};

const CONNECT_LIMIT: Duration = Duration::from_secs(15);
/// Long, because a caching mirror may fetch a whole file before it sends a byte.
const SILENCE_LIMIT: Duration = Duration::from_mins(5);
const LISTING_PAGES_MAX: usize = 100;
const PAGE_MAX_BYTES: usize = 16 << 20;
/// For one request. After that the stage waits, and lets other work go first.
const RATE_LIMITS_WAITED_MAX: usize = 3;

#[derive(Clone, clap::Args)]
pub(crate) struct HubSettings {
    /// The Hub, or a mirror of it
    #[arg(long, env = "HF_ENDPOINT", default_value = "https://huggingface.co", value_name = "URL")]
    hf_endpoint: Url,
    /// For private and gated repositories [default: that of `hf auth login`]
    #[arg(long, env = "HF_TOKEN", hide_env_values = true)]
    hf_token: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Hub {
    http: reqwest::Client,
    endpoint: Url,
    token: Option<Token>,
    /// Hears of each wait for a rate limit. Without it, none is waited for.
    on_wait: Option<Reporter>,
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
    pub(crate) fn new(
        HubSettings { hf_endpoint: endpoint, hf_token }: HubSettings,
    ) -> anyhow::Result<Self> {
        anyhow::ensure!(
            matches!(endpoint.scheme(), "http" | "https"),
            "HF_ENDPOINT is {endpoint}; give an http or https URL"
        );
        let http = tiltyard_host::net::client_builder()
            .user_agent(concat!("tiltyard/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_LIMIT)
            .read_timeout(SILENCE_LIMIT)
            .build()
            .context("cannot set up TLS; install the system's CA certificates")?;
        Ok(Self { http, endpoint, token: Token::of_operator(hf_token), on_wait: None })
    }

    /// With the submitter's own token. Without one, the operator's stays only if they `may_borrow` it.
    pub(crate) fn for_submitter(&self, own: Option<&str>, may_borrow: bool) -> Self {
        let own = own.and_then(|own| Token::new(own, Holder::Submitter));
        Self { token: own.or_else(|| self.token.clone().filter(|_| may_borrow)), ..self.clone() }
    }

    pub(crate) fn waiting_out_rate_limits(self, report: Reporter) -> Self {
        Self { on_wait: Some(report), ..self }
    }

    pub(crate) async fn snapshot(&self, repo: &str, revision: &str) -> Result<Snapshot, HubError> {
        let asked = format!("{repo} at revision {revision}");
        let commit = self.commit_of(repo, revision, &asked).await?;
        let files = match self.list(repo, &commit, &asked).await {
            // Some mirrors list a branch only by its name. That is the commit's list unless it has moved.
            Err(HubError::NotFound { .. }) if revision != commit => {
                let files = self.list(repo, revision, &asked).await?;
                if self.commit_of(repo, revision, &asked).await? != commit {
                    return Err(HubError::Unavailable(format!(
                        "{asked} moved while it was listed"
                    )));
                }
                files
            }
            listed => listed?,
        };
        Ok(Snapshot { repo: repo.to_owned(), commit, files })
    }

    async fn commit_of(&self, repo: &str, revision: &str, asked: &str) -> Result<String, HubError> {
        #[derive(Deserialize)]
        struct Revision {
            sha: String,
        }
        let url = self.url(&["api", "models"], repo, &["revision", revision]);
        let Revision { sha: commit } = json(self.get(url, None, asked).await?).await?;
        // It becomes part of a path.
        if commit.is_empty() || !commit.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(HubError::Unavailable(format!("it named {commit:?} as a commit")));
        }
        Ok(commit)
    }

    async fn list(
        &self,
        repo: &str,
        revision: &str,
        asked: &str,
    ) -> Result<Vec<RemoteFile>, HubError> {
        let mut files = Vec::new();
        let mut url = self.url(&["api", "models"], repo, &["tree", revision]);
        for _ in 0..LISTING_PAGES_MAX {
            let page = self.get(url, None, asked).await?;
            let next = self.next_page(&page);
            files.extend(json::<Vec<RemoteFile>>(page).await?);
            match next {
                Some(next) => url = next,
                None => break,
            }
        }
        files.retain(|file: &RemoteFile| file.kind != "directory" && is_plain_name(&file.path));
        Ok(files)
    }

    fn url(&self, before: &[&str], repo: &str, after: &[&str]) -> Url {
        let mut url = self.endpoint.clone();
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
        let mut next = self.endpoint.join(page.url().path()).ok()?;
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
        self.send(|| self.http.head(url.clone()), &snapshot.repo).await.map(drop)
    }

    async fn get(&self, url: Url, range: Option<String>, what: &str) -> Result<Response, HubError> {
        let request = || match &range {
            Some(range) => {
                self.http.get(url.clone()).header(header::RANGE, format!("bytes={range}"))
            }
            None => self.http.get(url.clone()),
        };
        self.send(request, what).await
    }

    async fn send(
        &self,
        request: impl Fn() -> RequestBuilder,
        what: &str,
    ) -> Result<Response, HubError> {
        for _ in 0..RATE_LIMITS_WAITED_MAX {
            match (self.send_once(request(), what).await, &self.on_wait) {
                (Err(error @ HubError::RateLimited(wait)), Some(report)) => {
                    report(Report::warning(format!("{error}; waiting for that")));
                    tokio::time::sleep(wait).await;
                }
                (result, _) => return result,
            }
        }
        self.send_once(request(), what).await
    }

    /// reqwest drops the token when a redirect leads to another host.
    async fn send_once(
        &self,
        mut request: RequestBuilder,
        what: &str,
    ) -> Result<Response, HubError> {
        if let Some(Token { text, holder }) = &self.token {
            if !text.bytes().all(|byte| byte.is_ascii_graphic()) {
                return Err(HubError::MalformedToken(*holder));
            }
            request = request.bearer_auth(text);
        }
        let response = request.send().await.map_err(unavailable)?;
        if response.status().is_success() {
            return Ok(response);
        }
        Err(HubError::of(&response, what, self.token.as_ref().map(|token| token.holder)))
    }
}

async fn json<T: DeserializeOwned>(mut response: Response) -> Result<T, HubError> {
    let text = read_at_most(&mut response, PAGE_MAX_BYTES).await.map_err(unavailable)?;
    serde_json::from_str(&text)
        .map_err(|error| HubError::Unavailable(format!("its answer cannot be read ({error})")))
}

/// Without the URL, which after a redirect carries a signature.
fn unavailable(error: reqwest::Error) -> HubError {
    HubError::Unavailable(with_sources(&error.without_url()))
}

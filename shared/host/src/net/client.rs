//! An HTTP client for the platform's own servers.

use super::{Trust, connections::IDLE_LIMIT};

/// No proxy applies inside the platform. Without TLS there are no roots to load.
pub fn inside_client(trust: &Trust, expects_tls: bool) -> anyhow::Result<reqwest::Client> {
    let builder = client_builder().no_proxy().pool_idle_timeout(IDLE_LIMIT / 2);
    let builder = match trust.authority()? {
        Some(pem) => builder.tls_certs_only(reqwest::Certificate::from_pem_bundle(&pem)?),
        None if expects_tls => builder,
        None => builder.tls_certs_only([]),
    };
    Ok(builder.build()?)
}

/// reqwest's own, with the cryptography that it needs installed.
pub fn client_builder() -> reqwest::ClientBuilder {
    super::tls::cryptography().install_default().ok();
    reqwest::Client::builder()
}

/// Stops reading soon after `max_bytes`.
pub async fn read_at_most(
    response: &mut reqwest::Response,
    max_bytes: usize,
) -> reqwest::Result<String> {
    let mut body = Vec::new();
    while body.len() < max_bytes
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(String::from_utf8_lossy(&body).into_owned())
}

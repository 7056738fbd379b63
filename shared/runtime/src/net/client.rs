//! An HTTP client for the platform's own servers.

use super::Trust;

/// No proxy applies inside the platform. Without TLS there are no roots to load.
pub fn inside_client(trust: &Trust, expects_tls: bool) -> anyhow::Result<reqwest::Client> {
    let builder = client_builder().no_proxy();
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

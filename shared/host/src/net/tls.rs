//! The certificate that a service presents, and the ones that it believes.

use std::{fs, path::PathBuf, sync::Arc};

use anyhow::{Context, anyhow};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};

pub(crate) const CA_VARIABLE: &str = "TILTYARD_TLS_CA";
/// gRPC sends a refusal in a header, and one can list every fault of a large spec.
const REFUSAL_MAX_BYTES: u32 = 1 << 20;

#[derive(Debug, Clone, Default, clap::Args)]
pub struct Trust {
    /// The authority that signed the platform's certificates, in PEM [default: the system's roots]
    #[arg(long, env = CA_VARIABLE, value_name = "FILE", global = true)]
    pub tls_ca: Option<PathBuf>,
}

impl Trust {
    /// `None` stands for the system's roots.
    pub fn authority(&self) -> anyhow::Result<Option<Vec<u8>>> {
        let read = |path: &PathBuf| {
            fs::read(path).with_context(|| format!("cannot read {CA_VARIABLE}, {}", path.display()))
        };
        self.tls_ca.as_ref().map(read).transpose()
    }

    /// A gRPC server's address, with TLS if it starts with `https://`.
    pub fn endpoint(&self, url: &str) -> anyhow::Result<Endpoint> {
        let endpoint = Endpoint::from_shared(url.to_owned())
            .map_err(|_| anyhow!("{url} is not an address; write it as http://host:port"))?
            .http2_max_header_list_size(REFUSAL_MAX_BYTES);
        if endpoint.uri().scheme_str() != Some("https") {
            return Ok(endpoint);
        }
        let tls = match self.authority()? {
            Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        endpoint.tls_config(tls).with_context(|| format!("cannot set up TLS for {url}"))
    }
}

#[derive(Debug, Clone, Default, clap::Args)]
pub struct TlsSettings {
    /// Serves TLS with this certificate chain, in PEM
    #[arg(long, env = "TILTYARD_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, env = "TILTYARD_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Listens beyond loopback without TLS, as behind a proxy or a service mesh
    #[arg(long, env = "TILTYARD_ALLOW_PLAINTEXT", value_parser = clap::builder::BoolishValueParser::new())]
    pub allow_plaintext: bool,
}

impl TlsSettings {
    /// `None` if there is no certificate.
    pub fn server(&self) -> anyhow::Result<Option<Arc<ServerConfig>>> {
        let Some((cert, key)) = self.tls_cert.as_ref().zip(self.tls_key.as_ref()) else {
            return Ok(None);
        };
        let chain = CertificateDer::pem_file_iter(cert)
            .and_then(Iterator::collect)
            .with_context(|| format!("cannot read a PEM certificate from {}", cert.display()))?;
        let private = PrivateKeyDer::from_pem_file(key)
            .with_context(|| format!("cannot read a PEM private key from {}", key.display()))?;
        let provider = Arc::new(cryptography());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, private)
            .with_context(|| format!("{} is not the key of {}", key.display(), cert.display()))?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Some(Arc::new(config)))
    }

    /// The same settings, for a child process that may run in another folder.
    pub fn environment(&self, trust: &Trust) -> std::io::Result<Vec<(&'static str, PathBuf)>> {
        let files = [
            ("TILTYARD_TLS_CERT", &self.tls_cert),
            ("TILTYARD_TLS_KEY", &self.tls_key),
            (CA_VARIABLE, &trust.tls_ca),
        ];
        let given = files.into_iter().filter_map(|(name, file)| Some((name, file.as_ref()?)));
        given.map(|(name, file)| Ok((name, std::path::absolute(file)?))).collect()
    }
}

#[expect(deprecated, reason = "ring is the provider that builds with only a C compiler")]
pub(super) fn cryptography() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

//! A certificate authority of the test's own, and one certificate from it for 127.0.0.1.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::Scratch;

/// The fields are paths of PEM files.
pub(crate) struct Authority {
    pub(crate) ca: String,
    pub(crate) cert: String,
    pub(crate) key: String,
    _scratch: Scratch,
}

impl Authority {
    pub(crate) fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "a test's authority");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let cert = CertificateParams::new(["127.0.0.1".to_owned()])
            .unwrap()
            .signed_by(&key, &issuer)
            .unwrap();

        let scratch = Scratch::new();
        let [ca, cert, key] =
            [("ca", issuer.pem()), ("cert", cert.pem()), ("key", key.serialize_pem())].map(
                |(name, pem)| {
                    fs::write(scratch.path(name), pem).unwrap();
                    scratch.path(name)
                },
            );
        Self { ca, cert, key, _scratch: scratch }
    }
}

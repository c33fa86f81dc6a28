//! The server's certificates, and the TLS settings that choose among them.

use std::path::Path;
use std::sync::Arc;

use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{Error, InconsistentKeys, ServerConfig};

use crate::config::KeyPair;
use crate::urls::file;

/// No chain comes near this, so the path names something else.
const LARGEST_FILE: u64 = 1 << 20;

#[derive(Debug, Default)]
pub struct Certificates(Vec<Arc<CertifiedKey>>);

/// What new connections get. Those that are open keep what they began with.
#[derive(Default)]
pub struct Security {
    config: Option<Arc<ServerConfig>>,
    offers_h2: bool,
}

impl Certificates {
    /// It can block. The error names the file and the cause.
    pub fn read(pairs: &[KeyPair]) -> Result<Self, String> {
        pairs.iter().map(|pair| read_pair(pair).map(Arc::new)).collect::<Result<_, _>>().map(Self)
    }
}

impl ResolvesServerCert for Certificates {
    /// The first that has the client's name and a key that the client understands.
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name().and_then(|name| ServerName::try_from(name).ok());
        let has_name = |pair: &CertifiedKey| {
            let parsed = pair.cert.first().and_then(|own| ParsedCertificate::try_from(own).ok());
            parsed
                .zip(name.as_ref())
                .is_some_and(|(own, name)| rustls::client::verify_server_name(&own, name).is_ok())
        };
        let mut usable =
            self.0.iter().filter(|pair| pair.key.choose_scheme(hello.signature_schemes()).is_some());
        usable.clone().find(|pair| has_name(pair)).or(usable.next()).cloned()
    }
}

impl Security {
    /// None until there are certificates.
    pub fn config(&self) -> Option<Arc<ServerConfig>> {
        self.config.clone()
    }

    /// Sessions from before can still be resumed. With no certificate, the old ones stay for the listeners.
    pub fn use_certificates(&mut self, certificates: Certificates) -> Result<(), Error> {
        if certificates.0.is_empty() {
            return Ok(());
        }
        let certificates = Arc::new(certificates);
        if let Some(config) = &mut self.config {
            Arc::make_mut(config).cert_resolver = certificates;
            return Ok(());
        }
        let mut config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(certificates);
        config.ticketer = aws_lc_rs::Ticketer::new()?;
        self.config = Some(config.into());
        self.offer_h2(self.offers_h2);
        Ok(())
    }

    pub fn offer_h2(&mut self, offers_h2: bool) {
        self.offers_h2 = offers_h2;
        if let Some(config) = &mut self.config {
            let names = ["h2", "http/1.1", "http/1.0"].into_iter().skip(usize::from(!offers_h2));
            Arc::make_mut(config).alpn_protocols = names.map(Vec::from).collect();
        }
    }
}

fn read_pair(KeyPair { certificate, key }: &KeyPair) -> Result<CertifiedKey, String> {
    let blame = |path: &Path, cause: &str| format!("tls: {} {cause}", path.display());
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(read(certificate)?.as_bytes()).collect();
    let chain = chain.map_err(|_| blame(certificate, "is cut short, or is not valid PEM"))?;
    if chain.is_empty() {
        return Err(blame(
            certificate,
            "has no certificate in PEM, which starts with -----BEGIN CERTIFICATE-----",
        ));
    }
    let text = read(key)?;
    let private = PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|error| match error {
        _ if text.contains("ENCRYPTED") => {
            blame(key, "has a passphrase; `openssl pkey` writes a copy without one")
        }
        pem::Error::NoItemsFound => blame(key, "has no private key in PEM"),
        _ => blame(key, "is cut short, or is not valid PEM"),
    })?;
    CertifiedKey::from_der(chain, private, &aws_lc_rs::default_provider()).map_err(|error| match error {
        Error::InconsistentKeys(InconsistentKeys::KeyMismatch) => {
            blame(key, &format!("is not the key of the first certificate in {}", certificate.display()))
        }
        Error::InvalidCertificate(cause) => blame(certificate, &format!("cannot be used: {cause}")),
        _ => blame(
            key,
            "cannot be used: a key must be RSA of 2,048 to 8,192 bits, P-256, P-384, P-521 or Ed25519",
        ),
    })
}

fn read(path: &Path) -> Result<String, String> {
    match std::fs::File::open(path).and_then(|opened| file::read(opened, LARGEST_FILE)) {
        Ok(text) if text.cut => Err(format!("tls: {} is larger than 1 MiB", path.display())),
        Ok(text) => Ok(text.content),
        Err(error) => Err(format!("tls: cannot read {}: {error}", path.display())),
    }
}

//! The server's certificates, and the TLS settings that choose among them.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, Error, InconsistentKeys, RootCertStore, ServerConfig};

use crate::config::KeyPair;
use crate::log;
use crate::urls::file;

/// No chain comes near this, so the path names something else.
const LARGEST_FILE: u64 = 1 << 20;
/// By how many seconds the issuer's clock may be ahead of ours.
const CLOCK_SKEW: u64 = 300;

#[derive(Debug, Default)]
pub struct Certificates(Vec<Certificate>);

#[derive(Debug)]
struct Certificate {
    path: PathBuf,
    pair: Arc<CertifiedKey>,
}

/// What new connections get. Those that are open keep what they began with.
#[derive(Default)]
pub struct Security {
    config: Option<Arc<ServerConfig>>,
    in_use: Arc<Certificates>,
    offers_h2: bool,
}

impl Certificates {
    /// It can block. The error names the file and the cause.
    pub fn read(pairs: &[KeyPair]) -> Result<Self, String> {
        let read =
            |it: &KeyPair| Ok(Certificate { path: it.certificate.clone(), pair: read_pair(it)?.into() });
        pairs.iter().map(read).collect::<Result<_, _>>().map(Self)
    }
}

impl Certificate {
    /// Why clients would refuse it for its dates.
    fn lapse(&self) -> Option<String> {
        let own = ParsedCertificate::try_from(self.pair.cert.first()?).ok()?;
        // The dates are checked before any issuer is looked for.
        let (roots, now) = (RootCertStore::empty(), UnixTime::now());
        let fault = rustls::client::verify_server_cert_signed_by_trust_anchor(&own, &roots, &[], now, &[]);
        let (cause, time) = match fault.err()? {
            Error::InvalidCertificate(CertificateError::ExpiredContext { not_after, .. }) => {
                ("expired at", not_after)
            }
            Error::InvalidCertificate(CertificateError::NotValidYetContext { not_before, .. })
                if not_before.as_secs() > now.as_secs() + CLOCK_SKEW =>
            {
                ("is not valid until", not_before)
            }
            _ => return None,
        };
        let date = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(time.as_secs()));
        Some(format!("{} {cause} {date}", self.path.display()))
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
        let pairs = self.0.iter().map(|certificate| &certificate.pair);
        let mut usable = pairs.filter(|pair| pair.key.choose_scheme(hello.signature_schemes()).is_some());
        usable.clone().find(|pair| has_name(pair)).or(usable.next()).cloned()
    }
}

impl Security {
    /// None until there are certificates.
    pub fn config(&self) -> Option<Arc<ServerConfig>> {
        self.config.clone()
    }

    /// Sessions from before can still be resumed. With no certificate, the old ones stay for the listeners.
    pub fn use_certificates(&mut self, certificates: Certificates) -> Result<(), String> {
        if certificates.0.is_empty() {
            return Ok(());
        }
        for new in &certificates.0 {
            let Some(lapse) = new.lapse() else { continue };
            // With none better at hand it must not stop a start or a deploy: a balancer may not even check it.
            let is_in_use = self.in_use.0.iter().any(|old| old.pair.cert == new.pair.cert);
            if !is_in_use && !self.in_use.0.is_empty() {
                return Err(lapse);
            }
            let message = format!("{lapse}, so clients that check it will refuse it");
            log::warn("certificates", message).data("outcome", "out_of_date").emit();
        }
        self.install(Arc::new(certificates)).map_err(|error| error.to_string())
    }

    fn install(&mut self, certificates: Arc<Certificates>) -> Result<(), Error> {
        self.in_use = certificates.clone();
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
    let chain = parse_chain(&read(certificate)?).map_err(|cause| blame(certificate, cause))?;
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
        // rustls passes this one on only as its parser's own error.
        Error::InvalidCertificate(cause) if format!("{cause:?}").contains("UnsupportedCertVersion") => blame(
            certificate,
            "is of X.509 version 1, and only version 3 can be served; make it again with its host's name, \
             as `openssl req -x509 -key KEY -subj /CN=HOST -addext subjectAltName=DNS:HOST` does",
        ),
        Error::InvalidCertificate(_) => blame(
            certificate,
            "starts with a certificate that is damaged or breaks the rules of X.509; `openssl x509 -text` shows it",
        ),
        _ => blame(
            key,
            "cannot be used: a key must be RSA of 2,048 to 8,192 bits, P-256, P-384, P-521 or Ed25519",
        ),
    })
}

fn parse_chain(text: &str) -> Result<Vec<CertificateDer<'static>>, &'static str> {
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    let chain = chain.map_err(|_| "is cut short, or is not valid PEM")?;
    if chain.is_empty() {
        return Err("has no certificate in PEM, which starts with -----BEGIN CERTIFICATE-----");
    }
    // The parser passes over what it does not know. A NUL is of a part in UTF-16.
    if text.matches("CERTIFICATE-----").count() != 2 * chain.len() || text.contains('\0') {
        return Err(
            "has a certificate that is cut short or is in another form, so its chain would not be whole",
        );
    }
    Ok(chain)
}

fn read(path: &Path) -> Result<String, String> {
    match std::fs::File::open(path).and_then(|opened| file::read(opened, LARGEST_FILE)) {
        Ok(text) if text.cut => Err(format!("tls: {} is larger than 1 MiB", path.display())),
        // Where files were joined, a section may start after the last one's end or after a byte order mark.
        Ok(text) => Ok(text.content.replace("-----BEGIN ", "\n-----BEGIN ")),
        Err(error) => Err(format!("tls: cannot read {}: {error}", path.display())),
    }
}

//! Both sides of the proxy's TLS: the certificates that it shows to cells, and those that it accepts from indexes.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::hosts::Target;
use super::upstream::{Duplex, Fault};

fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "it lacks post-quantum key exchange, but the other provider takes minutes to build")]
    Arc::new(rustls::crypto::ring::default_provider())
}

/// A certificate authority for one sandbox. Its key is only ever in the host's memory.
pub(super) struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub(super) fn new() -> Result<Self, rcgen::Error> {
        let mut about = CertificateParams::default();
        about.distinguished_name.push(DnType::CommonName, "evalcell sandbox");
        about.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        about.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        CertifiedIssuer::self_signed(about, KeyPair::generate()?).map(Self)
    }

    pub(super) fn pem(&self) -> String {
        self.0.pem()
    }

    /// Ends a cell's TLS as if this were `host`.
    pub(super) async fn accept(&self, stream: Box<dyn Duplex>, host: &str) -> Result<Box<dyn Duplex>, Fault> {
        let mut about = CertificateParams::new([host.to_owned()])?;
        about.distinguished_name.push(DnType::CommonName, "package index");
        about.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python asks for this from 3.13 on.
        about.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = about.signed_by(&key, &self.0)?;
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.into()], key.into())?;
        Ok(Box::new(TlsAcceptor::from(Arc::new(config)).accept(stream).await?))
    }
}

/// What the user's installers would accept from an index, and would show to it.
#[derive(Clone, Default)]
pub(super) struct Trust {
    /// Beside the system's.
    pub(super) certificates: Vec<PathBuf>,
    /// A file with a client's certificate and key.
    pub(super) identity: Option<PathBuf>,
    /// The hosts whose certificates the user has told pip not to check.
    pub(super) unchecked: Vec<String>,
    /// Reading the certificates takes milliseconds, so it waits for the first use.
    roots: OnceLock<Arc<RootCertStore>>,
}

impl Trust {
    pub(super) async fn secure(&self, stream: Box<dyn Duplex>, target: &Target) -> Result<Box<dyn Duplex>, Fault> {
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let builder = if self.unchecked.iter().any(|host| *host == target.host || *host == target.to_string()) {
            builder.dangerous().with_custom_certificate_verifier(Arc::new(Unchecked))
        } else {
            builder.with_root_certificates(self.roots.get_or_init(|| self.read_roots()).clone())
        };
        let config = match &self.identity {
            Some(file) => {
                let chain = CertificateDer::pem_file_iter(file)?.collect::<Result<_, _>>()?;
                builder.with_client_auth_cert(chain, PrivateKeyDer::from_pem_file(file)?)?
            }
            None => builder.with_no_client_auth(),
        };
        let name = ServerName::try_from(target.host.clone())?;
        Ok(Box::new(TlsConnector::from(Arc::new(config)).connect(name, stream).await?))
    }

    fn read_roots(&self) -> Arc<RootCertStore> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        let files = self.certificates.iter().flat_map(CertificateDer::pem_file_iter);
        roots.add_parsable_certificates(files.flat_map(|file| file.map_while(Result::ok)));
        Arc::new(roots)
    }
}

/// For pip's `trusted-host`.
#[derive(Debug)]
struct Unchecked;

impl ServerCertVerifier for Unchecked {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}

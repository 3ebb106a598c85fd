//! The server's own CA, for when nobody else supplies certificates.
//!
//! Only the CA is kept. The serving and admin certificates are issued anew at each start, and those
//! from earlier starts stay valid.

use std::error::Error;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::Engine;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use serde_json::json;

use super::flags::Flags;
use super::tls::ServingCertificate;

const YEARS_VALID: i32 = 10;

type Outcome<T> = Result<T, Box<dyn Error>>;

pub(super) struct Credentials {
    pub serving: Arc<ServingCertificate>,
    /// In PEM, if clients with a certificate from it are to be trusted.
    pub own_ca: String,
    /// Where `admin.kubeconfig` was written, for a standalone server.
    pub kubeconfig: Option<PathBuf>,
}

pub(super) fn prepare(flags: &Flags, address: SocketAddr) -> Result<Credentials, String> {
    let given = flags.tls_cert_file.as_deref().zip(flags.tls_private_key_file.as_deref());
    let serving = given.map(|(certificate, key)| ServingCertificate::from_files(certificate, key)).transpose()?;
    if let Some(serving) = serving.clone().filter(|_| flags.has_host()) {
        return Ok(Credentials { serving, own_ca: String::new(), kubeconfig: None });
    }
    let folder = flags.private_data_dir()?;
    let with_own_ca = || -> Outcome<Credentials> {
        let authority = Authority::open(folder)?;
        let serving = serving.map_or_else(|| authority.serving_certificate(address), Ok)?;
        if flags.has_host() {
            return Ok(Credentials { serving, own_ca: String::new(), kubeconfig: None });
        }
        let trusted = given.map_or_else(
            || Ok(authority.certificate.clone()),
            |(certificate, _)| std::fs::read_to_string(certificate),
        )?;
        let path = folder.join("admin.kubeconfig");
        write_private(&path, &authority.admin_kubeconfig(address, &trusted)?)?;
        Ok(Credentials { serving, own_ca: authority.certificate, kubeconfig: Some(path) })
    };
    with_own_ca().map_err(|error| format!("cannot set up certificates in {}: {error}", folder.display()))
}

struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: String,
}

impl Authority {
    fn open(folder: &Path) -> Outcome<Self> {
        let (certificate_file, key_file) = (folder.join("ca.crt"), folder.join("ca.key"));
        let mut params = subject("cluster-apiserver-ca", Vec::new())?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        if !key_file.exists() {
            let key = KeyPair::generate()?;
            // The key goes last, so that a crash between the two leaves nothing half made.
            write_private(&certificate_file, &params.self_signed(&key)?.pem())?;
            write_private(&key_file, &key.serialize_pem())?;
        }
        let key = KeyPair::from_pem(&std::fs::read_to_string(key_file)?)?;
        Ok(Self { issuer: Issuer::new(params, key), certificate: std::fs::read_to_string(certificate_file)? })
    }

    /// The certificate and its key, in PEM.
    fn issue(&self, mut params: CertificateParams, purpose: ExtendedKeyUsagePurpose) -> Outcome<(String, String)> {
        let key = KeyPair::generate()?;
        params.extended_key_usages = vec![purpose];
        params.use_authority_key_identifier_extension = true;
        Ok((params.signed_by(&key, &self.issuer)?.pem(), key.serialize_pem()))
    }

    fn serving_certificate(&self, address: SocketAddr) -> Outcome<Arc<ServingCertificate>> {
        let names = ["localhost".into(), "127.0.0.1".into(), "::1".into(), reachable(address).ip().to_string()];
        let (certificate, key) =
            self.issue(subject("cluster-apiserver", names.into())?, ExtendedKeyUsagePurpose::ServerAuth)?;
        Ok(ServingCertificate::from_pem(certificate.as_bytes(), key.as_bytes())?)
    }

    fn admin_kubeconfig(&self, address: SocketAddr, trusted: &str) -> Outcome<String> {
        let mut params = subject("admin", Vec::new())?;
        params.distinguished_name.push(DnType::OrganizationName, "system:masters");
        let (certificate, key) = self.issue(params, ExtendedKeyUsagePurpose::ClientAuth)?;
        let inline = |pem: &str| base64::engine::general_purpose::STANDARD.encode(pem);
        let cluster =
            json!({"server": format!("https://{}", reachable(address)), "certificate-authority-data": inline(trusted)});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "standalone",
            "clusters": [{"name": "standalone", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"client-certificate-data": inline(&certificate), "client-key-data": inline(&key)}}],
            "contexts": [{"name": "standalone", "context": {"cluster": "standalone", "user": "admin"}}],
        });
        Ok(format!("{config:#}\n"))
    }
}

fn subject(common_name: &str, alternative_names: Vec<String>) -> Outcome<CertificateParams> {
    let mut params = CertificateParams::new(alternative_names)?;
    let year = i32::from(jiff::Timestamp::now().to_zoned(jiff::tz::TimeZone::UTC).year());
    (params.not_before, params.not_after) =
        (rcgen::date_time_ymd(year - 1, 12, 31), rcgen::date_time_ymd(year + YEARS_VALID, 1, 1));
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    Ok(params)
}

fn reachable(address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, address.port()).into() } else { address }
}

/// Readers see the old file or the new one, never a part.
fn write_private(path: &Path, text: &str) -> std::io::Result<()> {
    let draft = path.with_added_extension("new");
    let mut file = std::fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    std::fs::rename(draft, path)
}

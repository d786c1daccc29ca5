//! A certificate authority, and what it issues to brokers and clients.

use std::fs;
use std::path::Path;
use std::time::UNIX_EPOCH;

use openssl::asn1::{Asn1Integer, Asn1Time};
use openssl::bn::BigNum;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkcs12::Pkcs12;
use openssl::pkey::{PKey, Private};
use openssl::stack::Stack;
use openssl::symm::Cipher;
use openssl::x509::extension::{AuthorityKeyIdentifier, BasicConstraints, SubjectAlternativeName};
use openssl::x509::{CrlNumber, X509, X509CrlBuilder, X509Name, X509RevokedBuilder};

/// Of every key store and encrypted key.
pub(crate) const KEY_PASSWORD: &str = "key-sesame";

enum Role {
    Authority,
    Loopback,
    ExpiredLoopback,
    Elsewhere,
}

struct Identity {
    certificate: X509,
    key: PKey<Private>,
}

/// Fills `folder` with the files that the listeners and the cases name.
pub(crate) fn make(folder: &Path) -> anyhow::Result<()> {
    let write = |name: &str, bytes: Vec<u8>| fs::write(folder.join(name), bytes);
    let root = Identity::new("root", Role::Authority, None)?;
    write("ca.pem", root.certificate.to_pem()?)?;
    fs::create_dir(folder.join("authorities"))?;
    let hashed = format!("authorities/{:08x}.0", root.certificate.subject_name_hash());
    write(&hashed, root.certificate.to_pem()?)?;
    let stranger = Identity::new("stranger", Role::Authority, None)?;
    write("other-ca.pem", stranger.certificate.to_pem()?)?;

    for (name, role) in [
        ("valid", Role::Loopback),
        ("revoked", Role::Loopback),
        ("expired", Role::ExpiredLoopback),
        ("elsewhere", Role::Elsewhere),
    ] {
        let broker = Identity::new(name, role, Some(&root))?;
        write(&format!("{name}.p12"), broker.store(&root)?)?;
        if name == "revoked" {
            write("crl.pem", root.revoke(&broker)?)?;
        }
    }

    // The broker knows only the root, so a client must send its whole chain.
    let middle = Identity::new("middle", Role::Authority, Some(&root))?;
    let client = Identity::new("client", Role::Elsewhere, Some(&middle))?;
    write("client.pem", [client.certificate.to_pem()?, middle.certificate.to_pem()?].concat())?;
    write("client.key", client.key.private_key_to_pem_pkcs8()?)?;
    let (cipher, password) = (Cipher::aes_256_cbc(), KEY_PASSWORD.as_bytes());
    write("locked.key", client.key.private_key_to_pem_pkcs8_passphrase(cipher, password)?)?;
    write("client.p12", client.store(&middle)?)?;
    Ok(())
}

impl Identity {
    fn new(name: &str, role: Role, issuer: Option<&Self>) -> anyhow::Result<Self> {
        let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?;
        let key = PKey::from_ec_key(EcKey::generate(&curve)?)?;
        let mut subject = X509Name::builder()?;
        subject.append_entry_by_nid(Nid::COMMONNAME, name)?;
        let subject = subject.build();

        let mut draft = X509::builder()?;
        draft.set_version(2)?;
        let serial = Asn1Integer::from_bn(&*BigNum::from_u32(fastrand::u32(1..))?)?;
        draft.set_serial_number(&serial)?;
        draft.set_subject_name(&subject)?;
        draft.set_issuer_name(issuer.map_or(&subject, |by| by.certificate.subject_name()))?;
        draft.set_pubkey(&key)?;
        draft.set_not_before(&day(-2))?;
        draft.set_not_after(&day(if matches!(role, Role::ExpiredLoopback) { -1 } else { 1 }))?;
        let (mut names, context) =
            (SubjectAlternativeName::new(), draft.x509v3_context(None, None));
        let extension = match role {
            Role::Authority => BasicConstraints::new().critical().ca().build(),
            Role::Loopback | Role::ExpiredLoopback => names.ip("127.0.0.1").build(&context),
            Role::Elsewhere => names.dns("elsewhere.invalid").build(&context),
        };
        draft.append_extension(extension?)?;
        draft.sign(issuer.map_or(&key, |by| &by.key), MessageDigest::sha256())?;
        Ok(Self { certificate: draft.build(), key })
    }

    /// A PKCS #12 store with its key and its chain.
    fn store(&self, issuer: &Self) -> anyhow::Result<Vec<u8>> {
        let mut chain = Stack::new()?;
        chain.push(issuer.certificate.clone())?;
        let mut store = Pkcs12::builder();
        store.name("identity").pkey(&self.key).cert(&self.certificate).ca(chain);
        Ok(store.build2(KEY_PASSWORD)?.to_der()?)
    }

    /// A revocation list, in PEM, that names `other`.
    fn revoke(&self, other: &Self) -> anyhow::Result<Vec<u8>> {
        let mut entry = X509RevokedBuilder::new()?;
        entry.set_serial_number(other.certificate.serial_number())?;
        entry.set_revocation_date(&day(-1))?;

        let (mut list, blank) = (X509CrlBuilder::new()?, X509::builder()?);
        list.set_issuer_name(self.certificate.subject_name())?;
        list.set_last_update(&day(-1))?;
        list.set_next_update(&day(1))?;
        let context = blank.x509v3_context(Some(&self.certificate), None);
        list.append_extension(AuthorityKeyIdentifier::new().issuer(true).build(&context)?)?;
        list.append_extension(CrlNumber::new(BigNum::from_u32(1)?)?.build()?)?;
        list.add_revoked(entry.build())?;
        list.sign(&self.key, MessageDigest::sha256())?;
        Ok(list.build()?.to_pem()?)
    }
}

/// The time so many days from now.
fn day(days: i64) -> Asn1Time {
    Asn1Time::from_unix(UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 + days * 86_400).unwrap()
}

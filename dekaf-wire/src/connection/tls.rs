//! TLS on OpenSSL, with each `ssl.*` property meaning what it means to librdkafka.

use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::pin::Pin;

use openssl::error::ErrorStack;
use openssl::pkcs12::Pkcs12;
use openssl::pkey::PKey;
use openssl::ssl::{
    self, Ssl, SslContext, SslContextBuilder, SslMethod, SslOptions, SslVerifyMode,
};
use openssl::x509::verify::X509VerifyFlags;
use openssl::x509::{X509, X509VerifyResult};
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

use crate::config::Config;
use crate::error::Error;

/// OpenSSL would make two system calls for each 16 KiB.
const READ_AHEAD: usize = 128 << 10;

type Applied = Result<(), Box<dyn std::error::Error>>;

pub(super) fn context(config: &Config) -> Result<SslContext, Error> {
    let unusable = |error| Error::Config(format!("TLS cannot be set up: {error}"));
    // Not `SslConnector`, which would trust the system's roots besides the given ones.
    let mut builder = SslContext::builder(SslMethod::tls_client()).map_err(unusable)?;
    builder.set_options(SslOptions::NO_SSLV3);
    builder.set_verify(if config.verifies_certificate {
        SslVerifyMode::PEER
    } else {
        SslVerifyMode::NONE
    });

    let get = |name| config.tls.get(name).map(String::as_str);
    let mut apply = |name, step: &dyn Fn(&mut SslContextBuilder, &str) -> Applied| {
        let applied = get(name).map_or(Ok(()), |value| step(&mut builder, value));
        applied.map_err(|error| Error::Config(format!("`{name}` cannot be used: {error}")))
    };
    let key = |builder: &mut SslContextBuilder, pem: &[u8]| {
        // Without a callback OpenSSL would ask the terminal for a missing password.
        let key = PKey::private_key_from_pem_callback(pem, |mut room| {
            Ok(io::Write::write(&mut room, get("ssl.key.password").unwrap_or("").as_bytes())
                .unwrap_or(0))
        })?;
        builder.set_private_key(&key)?;
        Ok(builder.check_private_key()?)
    };
    let has_own_roots = get("ssl.ca.pem").is_some();
    apply("ssl.cipher.suites", &|builder, list| Ok(builder.set_cipher_list(list)?))?;
    apply("ssl.curves.list", &|builder, list| Ok(builder.set_groups_list(list)?))?;
    apply("ssl.sigalgs.list", &|builder, list| Ok(builder.set_sigalgs_list(list)?))?;
    apply("ssl.ca.location", &|builder, path| match path {
        "probe" if has_own_roots => Ok(()),
        "probe" => {
            let found = openssl_probe::probe();
            found.cert_file.iter().chain(&found.cert_dir).try_for_each(|path| trust(builder, path))
        }
        _ => trust(builder, path.as_ref()),
    })?;
    apply("ssl.ca.pem", &|builder, pem| {
        let (first, others) = certificates(pem)?;
        Ok(others
            .into_iter()
            .chain([first])
            .try_for_each(|root| builder.cert_store_mut().add_cert(root))?)
    })?;
    apply("ssl.crl.location", &|builder, path| {
        trust(builder, path.as_ref())?;
        Ok(builder.cert_store_mut().set_flags(X509VerifyFlags::CRL_CHECK)?)
    })?;
    apply("ssl.certificate.location", &|builder, path| {
        Ok(builder.set_certificate_chain_file(existing(path.as_ref())?)?)
    })?;
    apply("ssl.certificate.pem", &|builder, pem| {
        let (own, chain) = certificates(pem)?;
        present(builder, &own, chain)
    })?;
    apply("ssl.key.location", &|builder, path| key(builder, &std::fs::read(path)?))?;
    apply("ssl.key.pem", &|builder, pem| key(builder, pem.as_bytes()))?;
    apply("ssl.keystore.location", &|builder, path| {
        let password = get("ssl.keystore.password").filter(|text| !text.contains('\0'));
        let store = Pkcs12::from_der(&std::fs::read(path)?)?.parse2(password.unwrap_or(""))?;
        let (own, key) = store.cert.zip(store.pkey).ok_or("it lacks a certificate or a key")?;
        present(builder, &own, store.ca.into_iter().flatten())?;
        Ok(builder.set_private_key(&key)?)
    })?;
    if get("ssl.ca.location").is_none() && !has_own_roots {
        builder.set_default_verify_paths().map_err(unusable)?;
    }
    Ok(builder.build())
}

/// The `openssl` crate panics on a path that is not text or holds a NUL.
fn existing(path: &Path) -> io::Result<&str> {
    path.metadata()?;
    path.to_str().ok_or_else(|| io::Error::other("its path is not UTF-8"))
}

fn trust(builder: &mut SslContextBuilder, path: &Path) -> Applied {
    existing(path)?;
    let (file, folder) = if path.is_dir() { (None, Some(path)) } else { (Some(path), None) };
    Ok(builder.load_verify_locations(file, folder)?)
}

fn certificates(pem: &str) -> Result<(X509, Vec<X509>), Box<dyn std::error::Error>> {
    let mut all = X509::stack_from_pem(pem.as_bytes())?.into_iter();
    Ok((all.next().ok_or("it holds no certificate")?, all.collect()))
}

fn present(
    builder: &mut SslContextBuilder,
    own: &X509,
    chain: impl IntoIterator<Item = X509>,
) -> Applied {
    builder.set_certificate(own)?;
    Ok(chain.into_iter().try_for_each(|link| builder.add_extra_chain_cert(link))?)
}

pub(super) async fn connect(
    context: &SslContext,
    socket: TcpStream,
    host: &str,
    verifies_name: bool,
    address: &str,
) -> Result<SslStream<BufReader<TcpStream>>, Error> {
    let socket = BufReader::with_capacity(READ_AHEAD, socket);
    let stream = session(context, host, verifies_name).and_then(|ssl| SslStream::new(ssl, socket));
    let mut stream = stream.map_err(|error| refusal(address, error))?;
    let Err(error) = Pin::new(&mut stream).connect().await else { return Ok(stream) };
    Err(match stream.ssl().verify_result() {
        verdict
            if verdict != X509VerifyResult::OK && error.to_string().contains("verify failed") =>
        {
            refusal(address, format_args!("certificate verify failed: {verdict}"))
        }
        _ => refusal_by(&error, address).unwrap_or_else(|| {
            Error::Connection(format!("the TLS handshake with {address} broke off: {error}"))
        }),
    })
}

fn session(context: &SslContext, host: &str, verifies_name: bool) -> Result<Ssl, ErrorStack> {
    let mut ssl = Ssl::new(context)?;
    // No certificate names a zone or the root's dot.
    let host = host.split('%').next().unwrap_or(host).trim_end_matches('.');
    let literal = host.parse::<IpAddr>().ok();
    if literal.is_none() {
        ssl.set_hostname(host)?;
    }
    match literal {
        _ if !verifies_name => {}
        Some(literal) => ssl.param_mut().set_ip(literal)?,
        None => ssl.param_mut().set_host(host)?,
    }
    Ok(ssl)
}

/// The refusal behind a failed read or write, if it is one.
pub(super) fn refusal_in(error: &io::Error, address: &str) -> Option<Error> {
    refusal_by(error.get_ref()?.downcast_ref()?, address)
}

fn refusal_by(error: &ssl::Error, address: &str) -> Option<Error> {
    let reason = error.ssl_error()?.errors().first()?.reason()?;
    (!reason.contains("unexpected eof")).then(|| refusal(address, reason))
}

fn refusal(address: &str, cause: impl std::fmt::Display) -> Error {
    Error::Refused(format!("TLS with {address} failed: {cause}"))
}

//! Opens connections: the socket, then TLS, the versions and SASL.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::io::BufReader;
use tokio::net::{TcpSocket, TcpStream, lookup_host};
use tokio::sync::watch;
use tokio::time::timeout;

use super::{Connection, Stream, Token};
use crate::config::{Config, Mechanism};
use crate::error::Error;

/// A small response arrives in one read with its length. A large one bypasses this.
const READ_AHEAD: usize = 8 << 10;

/// Opens connections to the brokers of one cluster. Clones share its configuration.
#[derive(Clone)]
pub struct Connector(Arc<Shared>);

struct Shared {
    config: Config,
    tokens: Option<watch::Receiver<Option<Token>>>,
    #[cfg(feature = "tls")]
    tls: Option<openssl::ssl::SslContext>,
}

impl Connector {
    /// Reads the certificates that `config` names. Under OAUTHBEARER each authentication uses
    /// the latest of `tokens`, and waits for one while there is none.
    ///
    /// # Errors
    /// [`Error::Unsupported`] if the security that is asked for is not implemented, and
    /// [`Error::Config`] if a certificate or a key cannot be used.
    pub fn new(
        config: Config,
        tokens: Option<watch::Receiver<Option<Token>>>,
    ) -> Result<Self, Error> {
        let lacks_tokens = config.mechanism == Some(Mechanism::OAuthBearer) && tokens.is_none();
        if config.uses_sasl && (config.mechanism.is_none() || lacks_tokens) {
            return Err(Error::Unsupported("sasl.mechanism".into()));
        }
        if config.uses_tls && !cfg!(feature = "tls") {
            return Err(Error::Unsupported("security.protocol".into()));
        }
        Ok(Self(Arc::new(Shared {
            #[cfg(feature = "tls")]
            tls: config.uses_tls.then(|| super::tls::context(&config)).transpose()?,
            config,
            tokens,
        })))
    }

    /// Connects to `address`, which is a host and perhaps a port. The name is resolved afresh.
    ///
    /// # Errors
    /// Why the broker could not be reached, or which side refused the other and why.
    pub async fn connect(&self, address: &str) -> Result<Connection, Error> {
        let (host, port) = split(address);
        let connecting = async {
            let unreachable = |error| Error::Connection(format!("cannot reach {address}: {error}"));
            let socket = self.reach(host, port).await.map_err(unreachable)?;
            Connection::greet(self.secure(socket, host, address).await?, address, self.clone())
                .await
        };
        let connected = timeout(self.config().setup_timeout, connecting).await;
        connected.map_err(|_| Error::Timeout(format!("connecting to {address}")))?
    }

    pub(crate) fn config(&self) -> &Config {
        &self.0.config
    }

    pub(super) async fn token(&self) -> Option<Token> {
        self.0.tokens.clone()?.wait_for(Option::is_some).await.ok()?.clone()
    }

    /// Tries each of the host's addresses for its share of the time.
    async fn reach(&self, host: &str, port: u16) -> io::Result<TcpStream> {
        let Config { only_ipv6, setup_timeout, .. } = *self.config();
        let is_wanted = |one: &SocketAddr| only_ipv6.is_none_or(|six| six == one.is_ipv6());
        let addresses: Vec<_> = lookup_host((host, port)).await?.filter(is_wanted).collect();
        let mut reached = Err(io::Error::other("it has no address of the wanted family"));
        for &address in &addresses {
            let share = timeout(setup_timeout / addresses.len() as u32, self.dial(address));
            reached = share.await.unwrap_or_else(|elapsed| Err(elapsed.into()));
            if reached.is_ok() {
                break;
            }
        }
        reached
    }

    async fn dial(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let Config { keepalive, nodelay, send_buffer, receive_buffer, .. } = *self.config();
        let socket = if address.is_ipv6() { TcpSocket::new_v6() } else { TcpSocket::new_v4() }?;
        socket.set_keepalive(keepalive)?;
        socket.set_nodelay(nodelay)?;
        if send_buffer > 0 {
            socket.set_send_buffer_size(send_buffer)?;
        }
        if receive_buffer > 0 {
            socket.set_recv_buffer_size(receive_buffer)?;
        }
        socket.connect(address).await
    }

    #[cfg_attr(not(feature = "tls"), expect(unused_variables))]
    async fn secure(
        &self,
        socket: TcpStream,
        host: &str,
        address: &str,
    ) -> Result<Box<dyn Stream>, Error> {
        #[cfg(feature = "tls")]
        if let Some(context) = &self.0.tls {
            let verifies_name = self.config().verifies_name;
            return Ok(Box::new(
                super::tls::connect(context, socket, host, verifies_name, address).await?,
            ));
        }
        Ok(Box::new(BufReader::with_capacity(READ_AHEAD, socket)))
    }
}

impl std::fmt::Debug for Connector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Connector({})", self.config().bootstrap.join(","))
    }
}

/// An address as a connector takes it.
pub(crate) fn address(host: &str, port: i32) -> Arc<str> {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }.into()
}

/// The host without its brackets, and the port.
fn split(address: &str) -> (&str, u16) {
    let with_port =
        address.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
    let (host, port) = with_port.unwrap_or((address, 9092));
    (host.trim_matches(['[', ']']), port)
}

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

/// A loopback proxy in front of each broker, which counts traffic and can hold it back.
pub struct Proxy(Vec<Arc<Route>>);

#[derive(Default)]
struct Route {
    own_port: u16,
    broker_port: u16,
    cut: AtomicBool,
    /// Bytes from the broker, by `client.id`.
    received: Mutex<HashMap<String, usize>>,
}

impl Proxy {
    /// Forwards from the first port of each pair to the second, until this process ends.
    pub fn start(ports: &[(u16, u16)]) -> Self {
        let open = |&(own_port, broker_port)| {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, own_port)).unwrap();
            let route = Arc::new(Route { own_port, broker_port, ..Route::default() });
            let shared = route.clone();
            thread::spawn(move || {
                for client in listener.incoming().flatten() {
                    let route = shared.clone();
                    thread::spawn(move || route.serve(&client));
                }
            });
            route
        };
        Self(ports.iter().map(open).collect())
    }

    /// Its addresses, joined by commas.
    pub fn address(&self) -> String {
        let each = self.0.iter().map(|route| format!("127.0.0.1:{}", route.own_port));
        each.collect::<Vec<_>>().join(",")
    }

    /// Holds back a broker's traffic in both directions, or lets it arrive after all.
    pub fn set_cut(&self, broker: usize, cut: bool) {
        self.0[broker].cut.store(cut, Ordering::Relaxed);
    }

    /// How many bytes a broker has sent to the clients with this `client.id`.
    pub fn received(&self, broker: usize, client_id: &str) -> usize {
        self.0[broker].received.lock().unwrap().get(client_id).copied().unwrap_or(0)
    }
}

impl Route {
    fn serve(&self, mut client: &TcpStream) -> io::Result<()> {
        let mut broker = &TcpStream::connect((Ipv4Addr::LOCALHOST, self.broker_port))?;
        // A request's length, API, version and correlation id come before its client id.
        let mut head = [0; 14];
        client.read_exact(&mut head)?;
        let mut id = vec![0; i16::from_be_bytes([head[12], head[13]]).max(0) as usize];
        client.read_exact(&mut id)?;
        broker.write_all(&[&head[..], &id].concat())?;
        let id = String::from_utf8_lossy(&id);
        thread::scope(|scope| {
            scope.spawn(|| self.forward(client, broker, |_| ()));
            self.forward(broker, client, |bytes| {
                *self.received.lock().unwrap().entry(id.to_string()).or_default() += bytes;
            });
        });
        Ok(())
    }

    fn forward(&self, mut from: &TcpStream, mut to: &TcpStream, count: impl Fn(usize)) {
        let mut buffer = vec![0; 64 * 1024];
        _ = to.set_nodelay(true);
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            while self.cut.load(Ordering::Relaxed) {
                thread::sleep(Duration::from_millis(20));
            }
            count(length);
            if to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        _ = to.shutdown(Shutdown::Both);
    }
}

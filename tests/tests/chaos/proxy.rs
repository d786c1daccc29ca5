//! A loopback proxy in front of the brokers, whose traffic can be held back.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

pub(crate) struct Proxy {
    pub address: String,
    cut: Arc<AtomicBool>,
}

impl Proxy {
    /// Forwards from the first port of each pair to the second.
    pub(crate) fn start(ports: &[(u16, u16)]) -> Self {
        let cut = Arc::<AtomicBool>::default();
        for &(own, broker) in ports {
            let (listener, cut) =
                (TcpListener::bind((Ipv4Addr::LOCALHOST, own)).unwrap(), cut.clone());
            thread::spawn(move || {
                for client in listener.incoming().flatten() {
                    let Ok(server) = TcpStream::connect((Ipv4Addr::LOCALHOST, broker)) else {
                        continue;
                    };
                    for (from, to) in [(&client, &server), (&server, &client)] {
                        let (from, to, cut) =
                            (from.try_clone().unwrap(), to.try_clone().unwrap(), cut.clone());
                        thread::spawn(move || forward(from, to, &cut));
                    }
                }
            });
        }
        let addresses: Vec<_> = ports.iter().map(|(own, _)| format!("127.0.0.1:{own}")).collect();
        Self { address: addresses.join(","), cut }
    }

    /// What was sent during a cut arrives after it, as stale commits would in a real network.
    pub(crate) fn set_cut(&self, cut: bool) {
        self.cut.store(cut, Ordering::Relaxed);
    }
}

fn forward(mut from: TcpStream, mut to: TcpStream, cut: &AtomicBool) {
    let mut buffer = vec![0; 64 * 1024];
    _ = to.set_nodelay(true);
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        while cut.load(Ordering::Relaxed) {
            thread::sleep(Duration::from_millis(20));
        }
        if to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    _ = to.shutdown(Shutdown::Both);
}

//! A TCP proxy that can slow, hold or swallow what passes through it.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64, Ordering::SeqCst};

use super::sleep_ms;

pub struct Proxy {
    pub port: u16,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    target: AtomicU16,
    reply_delay_ms: AtomicU64,
    holding: AtomicBool,
    /// Connections that were opened in an earlier era pass nothing.
    era: AtomicU64,
    closed: AtomicBool,
}

impl Proxy {
    pub fn to(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        proxy.retarget(target);
        let state = Arc::clone(&proxy.state);
        std::thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !state.closed.load(SeqCst)) {
                let Ok(server) = TcpStream::connect(("127.0.0.1", state.target.load(SeqCst))) else { continue };
                for (from, to, is_reply) in [(&client, &server, false), (&server, &client, true)] {
                    let (from, to, state) = (from.try_clone().unwrap(), to.try_clone().unwrap(), Arc::clone(&state));
                    std::thread::spawn(move || pump(from, to, is_reply, &state));
                }
            }
        });
        proxy
    }

    /// For new connections. Open ones stay where they are.
    pub fn retarget(&self, port: u16) {
        self.state.target.store(port, SeqCst);
    }

    pub fn delay_replies(&self, millis: u64) {
        self.state.reply_delay_ms.store(millis, SeqCst);
    }

    pub fn hold_replies(&self, holding: bool) {
        self.state.holding.store(holding, SeqCst);
    }

    /// The open connections stay open and never pass another byte.
    pub fn silence_connections(&self) {
        self.state.era.fetch_add(1, SeqCst);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.closed.store(true, SeqCst);
        self.hold_replies(false);
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn pump(mut from: TcpStream, mut to: TcpStream, is_reply: bool, state: &State) {
    let (era, mut buffer) = (state.era.load(SeqCst), vec![0; 1 << 16]);
    let _ = to.set_nodelay(true);
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if is_reply {
            sleep_ms(state.reply_delay_ms.load(SeqCst));
            while state.holding.load(SeqCst) {
                sleep_ms(10);
            }
        }
        if state.era.load(SeqCst) == era && to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Both);
}

//! The application's ordinary clients. Call these inside the node's network namespace.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use throttletrace_tests::clock::{PATIENCE, sleep_ms};

fn send(mut stream: &TcpStream, path: &str) -> io::Result<()> {
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: pod\r\n\r\n").as_bytes())
}

/// Returns whether the connection can be used again.
fn exchange(mut stream: &TcpStream, path: &str) -> io::Result<bool> {
    stream.set_read_timeout(Some(PATIENCE))?;
    send(stream, path)?;
    let (mut reply, mut buffer) = (String::new(), [0; 1024]);
    while !reply.ends_with("\r\n\r\nok") {
        match stream.read(&mut buffer)? {
            0 => return Ok(false),
            length => reply += &String::from_utf8_lossy(&buffer[..length]),
        }
    }
    Ok(!reply.contains("Connection: close"))
}

/// Has the server load its code, as one that has been up for a while has.
pub fn warm_up(address: SocketAddr) -> io::Result<()> {
    exchange(&TcpStream::connect(address)?, "/ping").map(drop)
}

/// Sends requests without waiting for replies. Those that find the queue full give up.
pub fn burst(address: SocketAddr, requests: usize) -> Vec<TcpStream> {
    let request = |_| {
        let stream = TcpStream::connect_timeout(&address, Duration::from_millis(50)).ok()?;
        send(&stream, "/work").ok()?;
        // So that a server that is free takes this one before the next comes.
        sleep_ms(10);
        Some(stream)
    };
    (0..requests).filter_map(request).collect()
}

/// Clients that keep asking until this is dropped.
pub struct Steady(Arc<AtomicBool>);

impl Steady {
    pub fn start(address: SocketAddr, clients: usize, pause_ms: u64) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        for client in 0..clients {
            let stop = Arc::clone(&stop);
            thread::spawn(move || -> io::Result<()> {
                sleep_ms(pause_ms * client as u64 / clients as u64);
                let mut kept = None;
                while !stop.load(Ordering::Relaxed) {
                    let stream = kept.map_or_else(|| TcpStream::connect(address), Ok)?;
                    kept = exchange(&stream, "/work")?.then_some(stream);
                    sleep_ms(pause_ms);
                }
                Ok(())
            });
        }
        Self(stop)
    }
}

impl Drop for Steady {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

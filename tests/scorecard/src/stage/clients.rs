//! The application's ordinary clients. Call these inside the node's network namespace.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use throttletrace_tests::clock::{PATIENCE, sleep_ms};

use super::grpc;
use crate::rhythm::Beat;
use crate::scenario::Request;

/// No run is as long, so a load ends even if nobody stops it.
const LONGEST_LOAD: Duration = Duration::from_secs(1800);

impl Request {
    fn send(self, mut stream: &TcpStream) -> io::Result<()> {
        let text = match self {
            Self::Get(path) => {
                format!("GET {path} HTTP/1.1\r\nHost: pod\r\nAccept-Encoding: gzip\r\n\r\n")
            }
            Self::Post(path, body) => format!(
                "POST {path} HTTP/1.1\r\nHost: pod\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            ),
            Self::Line(command) => format!("{command}\r\n"),
            Self::Grpc(method) => return stream.write_all(&grpc::call(method)),
        };
        stream.write_all(text.as_bytes())
    }

    /// Returns whether the connection can be used again. A reply that is no success is an error.
    fn exchange(self, stream: &TcpStream) -> io::Result<bool> {
        stream.set_read_timeout(Some(PATIENCE))?;
        self.send(stream)?;
        let mut reply = BufReader::new(stream);
        if let Self::Grpc(_) = self {
            return grpc::read_reply(&mut reply).map(|()| false);
        }
        let first = line(&mut reply)?;
        match self {
            Self::Get(_) | Self::Post(..) if first.split(' ').nth(1) == Some("200") => {
                read_rest(&mut reply)
            }
            Self::Line(_) if first.starts_with(['+', ':']) => Ok(true),
            _ => Err(io::Error::other(format!("{self:?} got {first:?}"))),
        }
    }

    /// On a connection of its own.
    pub fn ask(self, address: SocketAddr) -> io::Result<()> {
        self.exchange(&TcpStream::connect(address)?).map(drop)
    }
}

fn line(reply: &mut impl BufRead) -> io::Result<String> {
    let line = reply.lines().next();
    line.unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()))
}

/// Reads an HTTP reply's headers and body, and returns whether the server keeps the connection.
fn read_rest(reply: &mut impl BufRead) -> io::Result<bool> {
    let (mut length, mut keeps) = (None, true);
    while let Some((name, value)) = line(reply)?.to_lowercase().split_once(": ") {
        match name {
            "content-length" => length = value.parse().ok(),
            "connection" => keeps = value != "close",
            _ => {}
        }
    }
    loop {
        let (size, last) = match length {
            Some(length) => (length, true),
            None => {
                let chunk = u64::from_str_radix(&line(reply)?, 16).map_err(io::Error::other)?;
                (chunk + 2, chunk == 0)
            }
        };
        io::copy(&mut reply.take(size), &mut io::sink())?;
        if last {
            return Ok(keeps);
        }
    }
}

/// Sends requests without waiting for replies. Those that find the queue full give up.
pub fn burst(address: SocketAddr, request: Request, count: usize) -> Vec<TcpStream> {
    let send = |_| {
        let stream = TcpStream::connect_timeout(&address, Duration::from_millis(50)).ok()?;
        request.send(&stream).ok()?;
        // So that a server that is free takes this one before the next comes.
        sleep_ms(10);
        Some(stream)
    };
    (0..count).filter_map(send).collect()
}

/// Clients that keep asking until this is dropped.
pub struct Clients(Arc<AtomicBool>);

impl Clients {
    /// A closed loop: each waits for its reply, pauses, and asks again.
    pub fn steady(
        address: SocketAddr,
        request: Request,
        clients: usize,
        pause_ms: u64,
        beat: Beat,
    ) -> Self {
        let load = Self(Arc::default());
        for client in 0..clients {
            let goes_on = load.goes_on();
            thread::spawn(move || {
                sleep_ms(pause_ms * client as u64 / clients as u64);
                let mut kept = None;
                while goes_on() {
                    if !beat.is_on() {
                        sleep_ms(10);
                        continue;
                    }
                    let stream = kept.take().map_or_else(|| TcpStream::connect(address), Ok);
                    match stream.and_then(|stream| Ok((request.exchange(&stream)?, stream))) {
                        Ok((keeps, stream)) => kept = keeps.then_some(stream),
                        // A client that left after an error would lighten the load unnoticed.
                        Err(_) => sleep_ms(100),
                    }
                    sleep_ms(pause_ms);
                }
            });
        }
        load
    }

    /// An open loop: a new client comes on time, however many are still waiting.
    pub fn at_rate(address: SocketAddr, request: Request, per_second: u32, beat: Beat) -> Self {
        let load = Self(Arc::default());
        let goes_on = load.goes_on();
        thread::spawn(move || {
            let mut due = Instant::now();
            while goes_on() {
                if beat.is_on() {
                    thread::spawn(move || request.ask(address));
                }
                due += Duration::from_secs(1) / per_second;
                thread::sleep(due.saturating_duration_since(Instant::now()));
            }
        });
        load
    }

    fn goes_on(&self) -> impl Fn() -> bool + use<> {
        let (stop, start) = (Arc::clone(&self.0), Instant::now());
        move || !stop.load(Ordering::Relaxed) && start.elapsed() < LONGEST_LOAD
    }
}

impl Drop for Clients {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

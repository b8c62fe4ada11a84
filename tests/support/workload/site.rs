//! A server for ordinary traffic, which keeps its connections alive. `visitor.rs` is its client.
//!
//! A request for `/sleep/MS` or `/cpu/MS` waits that long, or uses that much CPU, before its reply.
//! One for `/stream/MS` gets its first line at once, and the rest in many writes over that time.

use std::io::{self, BufRead, BufReader, IoSlice, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, poll};
use serde::{Deserialize, Serialize};
use socket2::SockRef;

use super::request::PRIVATE_TEXT;
use super::{Process, Role, grpc, receive, send, spawn_thread, spend_cpu, tls};
use crate::cgroup::Cgroup;
use crate::clock::{MS, sleep_ms};

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Wire {
    Http,
    Tls12,
    Tls13,
    Http2,
    Http2OverTls,
}

/// The call that sends a reply in clear text.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub enum Call {
    Write,
    Writev,
    Sendmsg,
    Sendfile,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Config {
    pub address: SocketAddr,
    pub wire: Wire,
    pub call: Call,
    /// How long it leaves each connection in the accept queue.
    pub accept_after_ms: u64,
}

pub struct Site {
    _process: Process,
    pub address: SocketAddr,
    pub wire: Wire,
}

impl Site {
    pub fn start(cgroup: &Cgroup, config: Config) -> Result<Self> {
        let process = Process::spawn(cgroup, &Role::Site(config))?;
        Ok(Self {
            address: process.receive()?,
            wire: config.wire,
            _process: process,
        })
    }
}

pub(super) fn run(config: Config) -> Result<()> {
    let listener = TcpListener::bind(config.address)?;
    send(&listener.local_addr()?)?;
    spawn_thread(move || {
        loop {
            let mut ready = [PollFd::new(&listener, PollFlags::IN)];
            poll(&mut ready, None)?;
            sleep_ms(config.accept_after_ms);
            let (stream, _) = listener.accept()?;
            // It ends with an error when the client leaves.
            std::thread::spawn(move || serve(&stream, config));
        }
    });
    receive::<()>().map(drop)
}

/// Up to the empty line.
pub(super) fn read_head(input: &mut impl BufRead) -> io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if input.read_line(&mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(head)
}

fn serve(stream: &TcpStream, config: Config) -> Result<()> {
    stream.set_nodelay(true)?;
    let mut input = BufReader::new(stream);
    match config.wire {
        Wire::Http => {}
        Wire::Http2 => {
            grpc::accept(&mut input, stream)?;
            grpc::answer(stream, true)?;
            return Ok(io::copy(&mut input, &mut io::sink()).map(drop)?);
        }
        Wire::Http2OverTls => {
            tls::greet(&mut input, stream, 2)?;
            let mut input = BufReader::new(tls::Sealed(input));
            grpc::accept(&mut input, tls::Sealed(stream))?;
            grpc::answer(tls::Sealed(stream), true)?;
            return Ok(io::copy(&mut input, &mut io::sink()).map(drop)?);
        }
        Wire::Tls12 => tls::greet_in_1_2(&mut input, stream)?,
        Wire::Tls13 => tls::greet(&mut input, stream, 2)?,
    }
    let reply = format!("HTTP/1.1 204 No Content\r\nSet-Cookie: {PRIVATE_TEXT}\r\n\r\n");
    loop {
        let is_clear = config.wire == Wire::Http;
        let request = if is_clear {
            read_head(&mut input)?
        } else {
            tls::read_text(&mut input)?
        };
        answer(&request, &reply, |text| match is_clear {
            true => reply_by(config.call, stream, text.as_bytes()),
            false => Ok(tls::write_text(stream, text)?),
        })?;
    }
}

fn answer(request: &str, reply: &str, write: impl Fn(&str) -> Result<()>) -> Result<()> {
    const PIECES: u64 = 20;
    let mut words = request.split([' ', '/', '?']).skip(2);
    let (step, ms) = words.next().zip(words.next()).context("no step")?;
    let ms: u64 = ms.parse()?;
    match step {
        "cpu" => spend_cpu(ms * MS),
        "stream" => {
            write(reply.strip_suffix("\r\n").unwrap_or_default())?;
            for _ in 0..PIECES {
                sleep_ms(ms / PIECES);
                write("Another-Line: of the same reply, and no shorter than one\r\n")?;
            }
            return write("Last-Line: of the same reply, and no shorter than one\r\n\r\n");
        }
        _ => sleep_ms(ms),
    }
    write(reply)
}

fn reply_by(call: Call, mut stream: &TcpStream, reply: &[u8]) -> Result<()> {
    let (first, rest) = reply.split_at(reply.len() / 2);
    let parts = [first, rest].map(IoSlice::new);
    let sent = match call {
        Call::Write => rustix::io::write(stream, reply)?,
        Call::Writev => stream.write_vectored(&parts)?,
        Call::Sendmsg => SockRef::from(stream).send_vectored(&parts)?,
        Call::Sendfile => {
            let mut file = tempfile::tempfile()?;
            file.write_all(reply)?;
            rustix::fs::sendfile(stream, &file, Some(&mut 0), reply.len())?
        }
    };
    ensure!(sent == reply.len(), "a short write");
    Ok(())
}

//! A client that behaves on the wire as kubelet's prober does.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};

use super::{Process, Role, grpc, receive, send, tls};
use crate::cgroup::Cgroup;
use crate::clock::{MS, Span, monotonic_ns};
use crate::ensure_staged;
use crate::report::Outcome;

/// kubelet's default `timeoutSeconds`.
pub const TIMEOUT: Duration = Duration::from_secs(1);

/// For probes that are meant to pass, however slow the machine.
pub const LONG_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Client {
    Kubelet,
    /// No `SO_LINGER`, and another `User-Agent`.
    Ordinary,
    /// kubelet, with `httpHeaders` that replace its `User-Agent`.
    Renamed,
    /// kubelet, with a dial that goes on after the probe has failed, as Go's does.
    DetachedDial,
    /// kubelet, held up until its timeout before it can read.
    Stalled,
    Https,
    Grpc,
    Tcp,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Request {
    pub client: Client,
    pub address: SocketAddr,
    pub path: String,
    pub timeout: Duration,
}

/// The prober's own record of one request.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Attempt {
    pub request: Request,
    pub outcome: Outcome,
    pub status: Option<u16>,
    /// From before the connect until after the close.
    pub span: Span,
}

impl Attempt {
    /// Checks that the scenario was staged, where it needs a probe to be that quick.
    pub fn took_under(&self, ms: u64) -> Result<()> {
        let (took_ms, path) = (self.span.length_ns() / MS, &self.request.path);
        ensure_staged!(took_ms < ms, "the prober took {took_ms} ms for {path}");
        Ok(())
    }
}

pub struct Prober(Process);

impl Prober {
    pub fn start(cgroup: &Cgroup) -> Result<Self> {
        Ok(Self(Process::spawn(cgroup, &Role::Prober)?))
    }

    /// Probes with the default timeout.
    pub fn probe(&mut self, address: SocketAddr, path: &str) -> Result<Attempt> {
        self.request(Client::Kubelet, address, path, TIMEOUT)
    }

    /// Probes with a timeout that a noisy machine will not reach.
    pub fn probe_patiently(&mut self, address: SocketAddr, path: &str) -> Result<Attempt> {
        self.request(Client::Kubelet, address, path, LONG_TIMEOUT)
    }

    /// Probes, and checks that the scenario gave the outcome that it was built to give.
    pub fn expect(
        &mut self,
        client: Client,
        address: SocketAddr,
        path: &str,
        outcome: Outcome,
    ) -> Result<Attempt> {
        let timeout = match outcome {
            Outcome::Timeout => TIMEOUT,
            _ => LONG_TIMEOUT,
        };
        let attempt = self.request(client, address, path, timeout)?;
        ensure_staged!(
            attempt.outcome == outcome,
            "the prober saw {:?} for {path}, not {outcome:?}",
            attempt.outcome
        );
        // A prober that is held up closes late, and by then the reply may have come.
        if outcome == Outcome::Timeout && client != Client::DetachedDial {
            attempt.took_under(1250)?;
        }
        Ok(attempt)
    }

    pub fn request(
        &mut self,
        client: Client,
        address: SocketAddr,
        path: &str,
        timeout: Duration,
    ) -> Result<Attempt> {
        self.0.send(&Request {
            client,
            address,
            path: path.into(),
            timeout,
        })?;
        self.0.receive()
    }
}

pub(super) fn run() -> Result<()> {
    while let Some(request) = receive()? {
        send(&attempt(request)?)?;
    }
    Ok(())
}

pub fn attempt(request: Request) -> Result<Attempt> {
    let start_ns = monotonic_ns();
    let result = exchange(&request);
    let end_ns = monotonic_ns();
    let outcome = match &result {
        Ok(200..400) => Outcome::Ok,
        Ok(_) => Outcome::BadStatus,
        Err(error) => match error.kind() {
            ErrorKind::TimedOut => Outcome::Timeout,
            ErrorKind::ConnectionRefused => Outcome::Refused,
            ErrorKind::ConnectionReset => Outcome::Reset,
            _ => bail!("{request:?}: {error}"),
        },
    };
    Ok(Attempt {
        request,
        outcome,
        status: result.ok(),
        span: Span { start_ns, end_ns },
    })
}

/// Returns the last reply's status, or the like for a protocol that has none.
fn exchange(request: &Request) -> io::Result<u16> {
    let deadline = Instant::now() + request.timeout;
    let mut path = request.path.clone();
    loop {
        let stream = dial(request, deadline)?;
        let mut input = BufReader::new(Timed {
            stream: &stream,
            deadline,
        });
        let head = head(request, &path);
        let reply = match request.client {
            Client::Tcp => return Ok(200),
            Client::Grpc => {
                let serving = grpc::check(&mut input, &stream, &path)?;
                return Ok(if serving { 200 } else { 503 });
            }
            Client::Https => {
                let reply =
                    tls::ask(&mut input, &stream, &head).and_then(|()| tls::read_text(&mut input));
                // Go says goodbye after a timeout too. The server may have gone.
                let _ = tls::close_notify(&stream);
                reply?
            }
            Client::Stalled => {
                (&stream).write_all(head.as_bytes())?;
                thread::sleep(deadline.saturating_duration_since(Instant::now()));
                return Err(ErrorKind::TimedOut.into());
            }
            _ => {
                (&stream).write_all(head.as_bytes())?;
                read_reply(&mut input)?
            }
        };
        match header(&reply, "Location") {
            // kubelet does not follow a redirect to another host.
            Some(location) if location.starts_with('/') => path = location.into(),
            _ => return status_if_complete(&reply).ok_or(ErrorKind::InvalidData.into()),
        }
    }
}

fn dial(request: &Request, deadline: Instant) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(request.address), Type::STREAM, None)?;
    if request.client != Client::Ordinary {
        socket.set_linger(Some(Duration::from_secs(1)))?;
    }
    let timeout = match request.client {
        Client::DetachedDial => LONG_TIMEOUT,
        _ => deadline.saturating_duration_since(Instant::now()),
    };
    socket.connect_timeout(&request.address.into(), timeout)?;
    if Instant::now() > deadline {
        return Err(ErrorKind::TimedOut.into());
    }
    let stream = TcpStream::from(socket);
    stream.set_nodelay(true)?;
    Ok(stream)
}

fn head(request: &Request, path: &str) -> String {
    let agent = match request.client {
        Client::Ordinary => "curl/8.5.0",
        Client::Renamed => "health-check/2",
        _ => "kube-probe/1.34",
    };
    format!(
        "GET {path} HTTP/1.1\r\nHost: {}\r\nUser-Agent: {agent}\r\n\
         Accept: */*\r\nConnection: close\r\n\r\n",
        request.address
    )
}

/// Reads until a deadline.
struct Timed<'a> {
    stream: &'a TcpStream,
    deadline: Instant,
}

impl Read for Timed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // A socket timeout is rounded to the kernel's coarse timers, and `poll` is not.
        let left = Timespec::try_from(self.deadline.saturating_duration_since(Instant::now()))
            .map_err(io::Error::other)?;
        if poll(&mut [PollFd::new(self.stream, PollFlags::IN)], Some(&left))? == 0 {
            return Err(ErrorKind::TimedOut.into());
        }
        self.stream.read(buffer)
    }
}

fn read_reply(input: &mut impl Read) -> io::Result<String> {
    let mut reply = String::new();
    while status_if_complete(&reply).is_none() {
        let mut buffer = [0; 4096];
        match input.read(&mut buffer)? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            length => reply += &String::from_utf8_lossy(&buffer[..length]),
        }
    }
    Ok(reply)
}

fn header<'a>(reply: &'a str, name: &str) -> Option<&'a str> {
    reply
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
}

fn status_if_complete(reply: &str) -> Option<u16> {
    let (head, body) = reply.split_once("\r\n\r\n")?;
    let length = header(head, "Content-Length").and_then(|length| length.parse().ok());
    let status = head.split(' ').nth(1)?.parse().ok()?;
    (body.len() >= length.unwrap_or(0)).then_some(status)
}

//! An HTTP client that behaves on the wire as kubelet's prober does.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};

use super::{Process, Role, receive, send};
use crate::cgroup::Cgroup;
use crate::clock::{Span, monotonic_ns};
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

fn attempt(request: Request) -> Result<Attempt> {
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

/// Returns the reply's status.
fn exchange(request: &Request) -> io::Result<u16> {
    let Request { address, path, .. } = request;
    let deadline = Instant::now() + request.timeout;
    let socket = Socket::new(Domain::for_address(*address), Type::STREAM, None)?;
    let agent = match request.client {
        Client::Kubelet => {
            socket.set_linger(Some(Duration::from_secs(1)))?;
            "kube-probe/1.34"
        }
        Client::Ordinary => "curl/8.5.0",
    };
    socket.connect_timeout(&(*address).into(), request.timeout)?;
    let mut stream = TcpStream::from(socket);
    stream.set_nodelay(true)?;
    let head = format!(
        "GET {path} HTTP/1.1\r\nHost: {address}\r\nUser-Agent: {agent}\r\n\
         Accept: */*\r\nConnection: close\r\n\r\n"
    );
    stream.write_all(head.as_bytes())?;

    let mut reply = String::new();
    loop {
        // A socket timeout is rounded to the kernel's coarse timers, and `poll` is not.
        let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now()))
            .map_err(io::Error::other)?;
        if poll(&mut [PollFd::new(&stream, PollFlags::IN)], Some(&left))? == 0 {
            return Err(ErrorKind::TimedOut.into());
        }
        let mut buffer = [0; 4096];
        match stream.read(&mut buffer)? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            length => reply += &String::from_utf8_lossy(&buffer[..length]),
        }
        if let Some(status) = status_if_complete(&reply) {
            return Ok(status);
        }
    }
}

fn status_if_complete(reply: &str) -> Option<u16> {
    let (head, body) = reply.split_once("\r\n\r\n")?;
    let length = head
        .lines()
        .find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
    let status = head.split(' ').nth(1)?.parse().ok()?;
    (body.len() >= length.unwrap_or(0)).then_some(status)
}

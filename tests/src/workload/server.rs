//! An HTTP server whose paths say how to answer.
//!
//! | Path | Answer |
//! |---|---|
//! | `/cpu/MS` | 200 after using that much CPU time |
//! | `/sleep/MS` | 200 after waiting that long |
//! | `/status/CODE` | that status |
//! | `/reset` | a TCP reset |
//! | any other | 200 |
//!
//! Further segments are ignored, so tests can use them as labels.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::event::{Timespec, epoll};
use serde::{Deserialize, Serialize};
use socket2::{Domain, SockRef, Socket, Type};

use super::{Process, Role, pin, receive, send, spawn_thread, spend_cpu};
use crate::cgroup::Cgroup;
use crate::clock::{MS, monotonic_ns, sleep_ms};

/// In a header and the body of every reply. It must never reach a capture or a report.
pub const PRIVATE_TEXT: &str = "private-reply-text";

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Model {
    ThreadPerConnection,
    SingleThread,
    /// One thread accepts, and hands each connection to one of three others.
    WorkerPool,
    /// One thread that always has other work, and keeps a list of timers, like a busy Node server.
    BusyEventLoop,
    /// Listens with the shortest backlog, and never accepts.
    Stuck,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Config {
    pub model: Model,
    /// An IPv6 wildcard takes IPv4 too.
    pub ip: IpAddr,
    pub cpu: Option<usize>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            model: Model::ThreadPerConnection,
            ip: Ipv4Addr::LOCALHOST.into(),
            cpu: None,
        }
    }
}

pub struct Server {
    process: Process,
    pub address: SocketAddr,
}

impl Server {
    pub fn start(cgroup: &Cgroup, config: Config) -> Result<Self> {
        let process = Process::spawn(cgroup, &Role::Server(config))?;
        let address = process.receive()?;
        Ok(Self { process, address })
    }

    /// Waits for the answer to a request for `path`, which may come long after its client gave up.
    pub fn wait_for_answer(&self, path: &str) -> Result<()> {
        while self.process.receive::<String>()? != path {}
        Ok(())
    }
}

pub(super) fn run(config: Config) -> Result<()> {
    pin(config.cpu)?;
    let address = SocketAddr::new(config.ip, 0);
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(!config.ip.is_unspecified())?;
    }
    socket.bind(&address.into())?;
    socket.listen(if config.model == Model::Stuck { 1 } else { 128 })?;
    let listener = TcpListener::from(socket);
    send(&listener.local_addr()?)?;
    spawn_thread(move || serve(&listener, config.model));
    receive::<()>().map(drop)
}

fn serve(listener: &TcpListener, model: Model) -> Result<()> {
    match model {
        Model::ThreadPerConnection => loop {
            let (stream, _) = listener.accept()?;
            spawn_thread(|| handle(stream));
        },
        Model::SingleThread => loop {
            handle(listener.accept()?.0)?;
        },
        Model::WorkerPool => worker_pool(listener),
        Model::BusyEventLoop => busy_event_loop(listener),
        Model::Stuck => loop {
            thread::park();
        },
    }
}

fn worker_pool(listener: &TcpListener) -> Result<()> {
    let workers = [(); 3].map(|()| {
        let (sender, streams) = mpsc::channel();
        spawn_thread(|| streams.into_iter().try_for_each(handle));
        sender
    });
    for (stream, worker) in listener.incoming().zip(workers.iter().cycle()) {
        worker.send(stream?)?;
    }
    Ok(())
}

fn busy_event_loop(listener: &TcpListener) -> Result<()> {
    const LISTENER: u64 = 0;
    let poller = epoll::create(epoll::CreateFlags::CLOEXEC)?;
    let key = epoll::EventData::new_u64;
    epoll::add(&poller, listener, key(LISTENER), epoll::EventFlags::IN)?;
    let mut unread = HashMap::new();
    let mut timers = Vec::new();
    for next_id in LISTENER + 1.. {
        let mut events = [MaybeUninit::uninit()];
        let (events, _) = epoll::wait(&poller, &mut events, Some(&Timespec::default()))?;
        match events.first().map(|event| event.data.u64()) {
            Some(LISTENER) => {
                let (stream, _) = listener.accept()?;
                epoll::add(&poller, &stream, key(next_id), epoll::EventFlags::IN)?;
                unread.insert(next_id, stream);
            }
            Some(id) => {
                let stream = unread.remove(&id).context("an event for no connection")?;
                epoll::delete(&poller, &stream)?;
                if let Some(request) = Request::read(stream)? {
                    let wait_ns = request.number("sleep").unwrap_or(0) * MS;
                    timers.push((monotonic_ns() + wait_ns, request));
                }
            }
            None => spend_cpu(MS),
        }
        let now_ns = monotonic_ns();
        for (_, request) in timers.extract_if(.., |(due_ns, _)| *due_ns <= now_ns) {
            request.answer()?;
        }
    }
    Ok(())
}

fn handle(stream: TcpStream) -> Result<()> {
    let Some(request) = Request::read(stream)? else {
        return Ok(());
    };
    if let Some(ms) = request.number("sleep") {
        sleep_ms(ms);
    }
    request.answer()
}

struct Request {
    stream: TcpStream,
    path: String,
}

impl Request {
    /// `None` if the client left without asking.
    fn read(mut stream: TcpStream) -> Result<Option<Self>> {
        let mut buffer = [0; 4096];
        let Ok(length @ 1..) = stream.read(&mut buffer) else {
            return Ok(None);
        };
        let head = str::from_utf8(&buffer[..length])?;
        ensure!(head.ends_with("\r\n\r\n"), "a partial request: {head:?}");
        let path = head.split([' ', '?']).nth(1).context("no path")?.into();
        Ok(Some(Self { stream, path }))
    }

    /// The number in a path of the form `/NAME/NUMBER`.
    fn number(&self, name: &str) -> Option<u64> {
        let mut segments = self.path.split('/').skip(1);
        segments.next().filter(|first| *first == name)?;
        segments.next()?.parse().ok()
    }

    fn answer(mut self) -> Result<()> {
        if let Some(ms) = self.number("cpu") {
            spend_cpu(ms * MS);
        }
        if self.path == "/reset" {
            SockRef::from(&self.stream).set_linger(Some(Duration::ZERO))?;
        } else {
            let reply = format!(
                "HTTP/1.1 {} Status\r\nSet-Cookie: {PRIVATE_TEXT}\r\nContent-Length: {}\r\n\
                 Connection: close\r\n\r\n{PRIVATE_TEXT}",
                self.number("status").unwrap_or(200),
                PRIVATE_TEXT.len(),
            );
            // The client may have given up.
            let _ = self.stream.write_all(reply.as_bytes());
        }
        drop(self.stream);
        send(&self.path)
    }
}

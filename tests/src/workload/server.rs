//! A server whose paths say how to answer. One port takes HTTP, HTTPS and gRPC.
//!
//! | Path | Answer |
//! |---|---|
//! | `/cpu/MS` | 200 after using that much CPU time |
//! | `/sleep/MS` | 200 after waiting that long |
//! | `/status/CODE` | that status |
//! | `/reset` | a TCP reset |
//! | `/redirect/MS/PATH` | 302 to `/PATH` after waiting that long |
//! | `/moved` | 302 to another host |
//! | `/slow-body/MS` | 200, with that long between the headers and the body |
//! | `/mutex/MS` | 200 after waiting for a mutex, whose holder sleeps that long |
//! | `/flock/FILE` | 200 after locking `/FILE` |
//! | `/switches/COUNT` | 200 after that many round trips to another thread, and too late for a probe |
//! | `/upstream/PORT/PATH` | the status that an ordinary request to that port gets |
//! | `/sidecar/PORT/MS/PATH` | after using that much CPU time, a probe's status, or 500 on an error |
//! | any other | 200 |
//!
//! Further segments are ignored, so tests can use them as labels.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::{Barrier, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::event::{Timespec, epoll};
use rustix::fs::{FlockOperation, flock};
use serde::{Deserialize, Serialize};
use socket2::{Domain, SockRef, Socket, Type};

use super::prober::{self, Client, LONG_TIMEOUT, TIMEOUT};
use super::{Process, Role, grpc, pin, receive, send, spawn_thread, spend_cpu, tls};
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
        Self::spawn(cgroup, &Role::Server(config))
    }

    /// Starts a server that has its port, but refuses connections until [`Self::open`].
    pub fn start_closed(cgroup: &Cgroup, config: Config) -> Result<Self> {
        Self::spawn(cgroup, &Role::ClosedServer(config))
    }

    fn spawn(cgroup: &Cgroup, role: &Role) -> Result<Self> {
        let process = Process::spawn(cgroup, role)?;
        let address = process.receive()?;
        Ok(Self { process, address })
    }

    pub fn open(&mut self) -> Result<()> {
        self.process.send(&())?;
        self.process.receive::<SocketAddr>().map(drop)
    }

    /// Waits for the answer to a request for `path`, which may come long after its client gave up.
    pub fn wait_for_answer(&self, path: &str) -> Result<()> {
        while self.process.receive::<String>()? != path {}
        Ok(())
    }
}

pub(super) fn run(config: Config) -> Result<()> {
    listen(bind(config)?, config)
}

pub(super) fn run_closed(config: Config) -> Result<()> {
    let socket = bind(config)?;
    send(&socket.local_addr()?.as_socket())?;
    match receive()? {
        Some(()) => listen(socket, config),
        None => Ok(()),
    }
}

fn bind(config: Config) -> Result<Socket> {
    pin(config.cpu)?;
    let address = SocketAddr::new(config.ip, 0);
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(!config.ip.is_unspecified())?;
    }
    socket.bind(&address.into())?;
    Ok(socket)
}

fn listen(socket: Socket, config: Config) -> Result<()> {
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

#[derive(Clone, Copy, PartialEq)]
enum Protocol {
    Http,
    Https,
    Grpc,
}

struct Request {
    stream: TcpStream,
    protocol: Protocol,
    path: String,
}

impl Request {
    /// `None` if the client left without asking.
    fn read(mut stream: TcpStream) -> Result<Option<Self>> {
        let mut buffer = [0; 4096];
        let Ok(length @ 1..) = stream.read(&mut buffer) else {
            return Ok(None);
        };
        let first = &buffer[..length];
        stream.set_nodelay(true)?;
        let mut input = BufReader::new(first.chain(&stream));
        let (protocol, asked) = if first[0] == tls::HANDSHAKE {
            (Protocol::Https, tls::accept(&mut input, &stream))
        } else if first.starts_with(grpc::PREFACE) {
            (Protocol::Grpc, grpc::accept(&mut input, &stream))
        } else {
            (Protocol::Http, Ok(str::from_utf8(first)?.into()))
        };
        let Ok(mut path) = asked else {
            return Ok(None);
        };
        if protocol != Protocol::Grpc {
            ensure!(path.ends_with("\r\n\r\n"), "a partial request: {path:?}");
            path = path.split([' ', '?']).nth(1).context("no path")?.into();
        }
        Ok(Some(Self {
            stream,
            protocol,
            path,
        }))
    }

    /// The number in a path of the form `/NAME/NUMBER`.
    fn number(&self, name: &str) -> Option<u64> {
        let mut segments = self.path.split('/').skip(1);
        segments.next().filter(|first| *first == name)?;
        segments.next()?.parse().ok()
    }

    /// The path without its first `count` segments.
    fn after(&self, count: usize) -> String {
        let rest = self.path.splitn(count + 2, '/').nth(count + 1);
        format!("/{}", rest.unwrap_or_default())
    }

    fn answer(self) -> Result<()> {
        let status = self.work()?;
        if self.path == "/reset" {
            SockRef::from(&self.stream).set_linger(Some(Duration::ZERO))?;
        } else {
            // The client may have given up.
            let _ = self.reply(status);
        }
        drop(self.stream);
        send(&self.path)
    }

    /// Does what the path says, and returns the status.
    fn work(&self) -> Result<u64> {
        if let Some(ms) = self.number("cpu") {
            spend_cpu(ms * MS);
        } else if let Some(ms) = self.number("redirect") {
            sleep_ms(ms);
            return Ok(302);
        } else if self.path == "/moved" {
            return Ok(302);
        } else if let Some(ms) = self.number("mutex") {
            wait_for_a_sleeping_holder(ms);
        } else if self.path.starts_with("/flock/") {
            flock(File::open(self.after(1))?, FlockOperation::LockExclusive)?;
        } else if let Some(count) = self.number("switches") {
            switch_threads(count)?;
        } else if let Some(port) = self.number("upstream") {
            return self.pass_on(Client::Ordinary, port, self.after(2), LONG_TIMEOUT);
        } else if let Some(port) = self.number("sidecar") {
            let ms: u64 = self.path.split('/').nth(3).context("no time")?.parse()?;
            spend_cpu(ms * MS);
            return self.pass_on(Client::Kubelet, port, self.after(3), TIMEOUT);
        }
        Ok(self.number("status").unwrap_or(200))
    }

    fn pass_on(&self, client: Client, port: u64, path: String, timeout: Duration) -> Result<u64> {
        let address = SocketAddr::new(self.stream.local_addr()?.ip(), port.try_into()?);
        let attempt = prober::attempt(prober::Request {
            client,
            address,
            path,
            timeout,
        })?;
        Ok(attempt.status.unwrap_or(500).into())
    }

    fn reply(&self, status: u64) -> io::Result<()> {
        let location = match self.number("redirect") {
            Some(_) => format!("Location: {}\r\n", self.after(2)),
            None if self.path == "/moved" => "Location: http://elsewhere.invalid/\r\n".into(),
            None => String::new(),
        };
        let head = format!(
            "HTTP/1.1 {status} Status\r\n{location}Set-Cookie: {PRIVATE_TEXT}\r\n\
             Content-Length: {}\r\nConnection: close\r\n\r\n",
            PRIVATE_TEXT.len(),
        );
        let mut stream = &self.stream;
        match (self.protocol, self.number("slow-body")) {
            (Protocol::Http, None) => stream.write_all((head + PRIVATE_TEXT).as_bytes()),
            (Protocol::Http, Some(ms)) => {
                stream.write_all(head.as_bytes())?;
                sleep_ms(ms);
                stream.write_all(PRIVATE_TEXT.as_bytes())
            }
            (Protocol::Https, _) => {
                tls::write_text(stream, &(head + PRIVATE_TEXT))?;
                tls::close_notify(stream)
            }
            (Protocol::Grpc, _) => {
                grpc::answer(stream, status == 200)?;
                // A gRPC server leaves it to the client to close.
                io::copy(&mut stream, &mut io::sink()).map(drop)
            }
        }
    }
}

fn wait_for_a_sleeping_holder(ms: u64) {
    let (mutex, held) = (Mutex::new(()), Barrier::new(2));
    thread::scope(|scope| {
        scope.spawn(|| {
            let _guard = mutex.lock();
            held.wait();
            sleep_ms(ms);
        });
        held.wait();
        drop(mutex.lock());
    });
}

fn switch_threads(count: u64) -> Result<()> {
    let late = Instant::now() + TIMEOUT * 6 / 5;
    let (mut near, far) = UnixStream::pair()?;
    spawn_thread(move || {
        let mut byte = [0];
        while (&far).read(&mut byte)? > 0 {
            (&far).write_all(&byte)?;
        }
        Ok(())
    });
    for _ in 0..count {
        near.write_all(&[0])?;
        near.read_exact(&mut [0])?;
    }
    thread::sleep(late.saturating_duration_since(Instant::now()));
    Ok(())
}

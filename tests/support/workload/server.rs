//! The Rust test server. One port takes HTTP, HTTPS and gRPC, and `request.rs` has what it does for
//! each request.

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, mpsc};
use std::{env, iter, thread};

use anyhow::{Context, Result};
use rustix::event::{Timespec, epoll};
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};

use super::request::{self, Request, handle};
pub use super::request::{PRIVATE_TEXT, TROUBLE_FILE};
use super::{Process, Role, pin, receive, send, spawn_thread, spend_cpu};
use crate::cgroup::Cgroup;
use crate::clock::{MS, monotonic_ns};

const BACKLOG: i32 = 128;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Model {
    ThreadPerConnection,
    SingleThread,
    /// One thread accepts, and hands each connection to one of this many others.
    WorkerPool(usize),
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
        self.open_after("")?;
        self.process.receive::<SocketAddr>().map(drop)
    }

    /// Has it run those steps first, and returns at once.
    pub fn open_after(&mut self, steps: &str) -> Result<()> {
        self.process.send(&steps)
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    /// Waits for the answer to a request for `path`, which may come long after its client gave up.
    pub fn wait_for_answer(&self, path: &str) -> Result<()> {
        while self.process.receive::<String>()? != path {}
        Ok(())
    }
}

/// Serves as every server of the scorecard does (docs/scorecard.md), and returns once it listens.
pub fn start_from_env() -> Result<()> {
    let setting = |name, default: &str| env::var(name).unwrap_or_else(|_| default.into());
    request::start_up(&setting("STARTUP", ""))?;
    let model = match setting("MODEL", "threads").as_str() {
        "threads" => Model::ThreadPerConnection,
        "pool" => Model::WorkerPool(env::var("WORKERS")?.parse()?),
        _ => Model::SingleThread,
    };
    let socket = bind((Ipv4Addr::UNSPECIFIED, setting("PORT", "8080").parse()?).into())?;
    socket.listen(env::var("BACKLOG").map_or(Ok(BACKLOG), |text| text.parse())?)?;
    spawn_thread(move || serve(&socket.into(), model));
    println!("ready");
    Ok(())
}

pub(super) fn run(config: Config) -> Result<()> {
    listen(bind((config.ip, 0).into())?, config)
}

pub(super) fn run_closed(config: Config) -> Result<()> {
    let socket = bind((config.ip, 0).into())?;
    send(&socket.local_addr()?.as_socket())?;
    match receive::<String>()? {
        Some(steps) => request::start_up(&steps).and_then(|()| listen(socket, config)),
        None => Ok(()),
    }
}

fn bind(address: SocketAddr) -> Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(!address.ip().is_unspecified())?;
    }
    // A restarted container finds its port in TIME_WAIT.
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

fn listen(socket: Socket, config: Config) -> Result<()> {
    pin(config.cpu)?;
    socket.listen(if config.model == Model::Stuck {
        1
    } else {
        BACKLOG
    })?;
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
        Model::WorkerPool(workers) => worker_pool(listener, workers),
        Model::BusyEventLoop => busy_event_loop(listener),
        Model::Stuck => loop {
            thread::park();
        },
    }
}

fn worker_pool(listener: &TcpListener, workers: usize) -> Result<()> {
    let (sender, queue) = mpsc::channel();
    let queue = Arc::new(Mutex::new(queue));
    for queue in iter::repeat_n(queue, workers) {
        let next = move || queue.lock().ok()?.recv().ok();
        spawn_thread(|| iter::from_fn(next).try_for_each(handle));
    }
    loop {
        sender.send(listener.accept()?.0)?;
    }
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
                if let Some(mut request) = Request::read(stream)? {
                    timers.push((monotonic_ns() + request.take_sleep_ms() * MS, request));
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

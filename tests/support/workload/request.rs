//! What the Rust test server does for one request: it runs steps, and then replies.
//!
//! A path `/STEP/NUMBER/REST` is one step. A path with no number gets 200, and a step that has no use for
//! the rest ignores it, so tests can use it as a label. A server that has `HEALTH` in its environment
//! takes its steps from there instead, as `STEP:NUMBER` (docs/scorecard.md).
//!
//! | Step | Does |
//! |---|---|
//! | `cpu`, `spin`, `sleep` | uses that many ms of CPU, computes for that long, or waits that long |
//! | `meter` | uses that many ms of CPU on nothing but reading its CPU time |
//! | `trouble` | waits that long, if [`TROUBLE_FILE`] exists |
//! | `status` | sets the status |
//! | `reset` | sends a TCP reset |
//! | `redirect` | waits that long, then sends 302 to `/REST` |
//! | `moved` | sends 302 to another host |
//! | `headers` | sends the headers, then waits that long |
//! | `lock` | takes the server's one mutex |
//! | `mutex` | waits for a mutex whose holder sleeps that long |
//! | `flock` | locks `LOCK_FILE`, or else the file that the rest of the path names |
//! | `switches` | makes that many round trips to another thread, and is too late for a probe |
//! | `wait` | waits for a pipe, DNS or memory, as [`waits`] describes |
//! | `call` | asks `PEER` for `/work` |
//! | `upstream` | passes on the status that an ordinary request for `/REST` gets from that port |
//! | `mesh` | as `upstream`, but gives 502 for a refusal and hangs up when its client does, as Linkerd does |
//! | `sidecar` | the rest is `/MS/PATH`: uses that much CPU, then passes on a probe's status, or 500 |

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Barrier, LazyLock, Mutex};
use std::time::{Duration, Instant};
use std::{env, hint, thread};

use anyhow::{Context, Result, bail, ensure};
use rustix::event::{PollFd, PollFlags, poll};
use socket2::SockRef;

use super::prober::{self, Client, LONG_TIMEOUT, TIMEOUT};
use super::{grpc, send, spawn_thread, spend_cpu, tls, waits};
use crate::clock::{MS, sleep_ms, thread_cpu_ns};

/// In a header and the body of every reply. It must never reach a capture or a report.
pub const PRIVATE_TEXT: &str = "private-reply-text";

/// A pod of the cluster tests is in trouble while this exists.
pub const TROUBLE_FILE: &str = "/control/trouble";

static HEALTH: LazyLock<Option<String>> = LazyLock::new(|| env::var("HEALTH").ok());
static LOCK: Mutex<()> = Mutex::new(());

/// A name and a number.
type Step = (String, u64);

#[derive(Clone, Copy, PartialEq)]
enum Protocol {
    Http,
    Https,
    Grpc,
}

pub struct Request {
    stream: TcpStream,
    protocol: Protocol,
    path: String,
    steps: Vec<Step>,
}

pub fn handle(stream: TcpStream) -> Result<()> {
    Request::read(stream)?.map_or(Ok(()), Request::answer)
}

pub fn start_up(steps: &str) -> Result<()> {
    let steps = parse(steps)?;
    steps.iter().try_for_each(|(name, ms)| pass_time(name, *ms))
}

fn parse(steps: &str) -> Result<Vec<Step>> {
    let step = |text: &str| {
        let (name, number) = text.split_once(':').unwrap_or((text, "0"));
        Ok((name.into(), number.parse()?))
    };
    steps.split_whitespace().map(step).collect()
}

fn steps_of(path: &str) -> Result<Vec<Step>> {
    let segments = Vec::from_iter(path.split('/').skip(1));
    match (HEALTH.as_deref(), &segments[..]) {
        (Some(_), ["ping"]) => parse(""),
        (Some(_), ["moved"]) => parse("redirect"),
        (Some(_), ["work"]) => parse(&env::var("WORK")?),
        (Some(health), _) => parse(health),
        (None, [name @ ("reset" | "moved" | "flock"), ..]) => parse(name),
        (None, [name, number, ..]) => Ok(parse(&format!("{name}:{number}")).unwrap_or_default()),
        (None, _) => parse(""),
    }
}

impl Request {
    /// `None` if the client left without asking.
    pub fn read(mut stream: TcpStream) -> Result<Option<Self>> {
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
            (Protocol::Http, Ok(String::from_utf8_lossy(first).into()))
        };
        let Ok(mut path) = asked else {
            return Ok(None);
        };
        if protocol != Protocol::Grpc {
            ensure!(path.contains("\r\n\r\n"), "a partial request: {path:?}");
            path = path.split([' ', '?']).nth(1).context("no path")?.into();
        }
        Ok(Some(Self {
            steps: steps_of(&path)?,
            stream,
            protocol,
            path,
        }))
    }

    /// Removes the sleeps, for a server that keeps timers instead.
    pub fn take_sleep_ms(&mut self) -> u64 {
        let sleeps = self.steps.extract_if(.., |(name, _)| name == "sleep");
        sleeps.map(|(_, ms)| ms).sum()
    }

    /// The path without its first `count` segments.
    fn after(&self, count: usize) -> String {
        let rest = self.path.splitn(count + 2, '/').nth(count + 1);
        format!("/{}", rest.unwrap_or_default())
    }

    pub fn answer(self) -> Result<()> {
        self.run_steps()?;
        drop(self.stream);
        // Only the parent of a `Server` listens for this.
        HEALTH.as_ref().map_or_else(|| send(&self.path), |_| Ok(()))
    }

    /// Locks are held until the last step ends.
    fn run_steps(&self) -> Result<()> {
        let (mut status, mut location, mut has_sent_head) = (200, None, false);
        let (mut guard, mut file) = (None, None);
        for &(ref name, number) in &self.steps {
            match name.as_str() {
                "status" => status = number,
                "reset" => {
                    return Ok(SockRef::from(&self.stream).set_linger(Some(Duration::ZERO))?);
                }
                "redirect" => {
                    sleep_ms(number);
                    (status, location) = (302, Some(self.after(2)));
                }
                "moved" => (status, location) = (302, Some("http://elsewhere.invalid/".into())),
                "headers" => {
                    let _ = (&self.stream).write_all(head(status, None).as_bytes());
                    has_sent_head = true;
                    sleep_ms(number);
                }
                "lock" => guard = Some(LOCK.lock()),
                "flock" => {
                    let path = env::var("LOCK_FILE").unwrap_or_else(|_| self.after(1));
                    file.insert(File::create(path)?).lock()?;
                }
                "wait" => waits::wait(number, &self.after(2))?,
                "upstream" => {
                    status = self.pass_on(Client::Ordinary, number, self.after(2), LONG_TIMEOUT)?;
                }
                "mesh" => match self.relay(number)? {
                    Some(given) => status = given,
                    None => return Ok(()),
                },
                "sidecar" => {
                    let ms = self.path.split('/').nth(3).context("no time")?;
                    pass_time("cpu", ms.parse()?)?;
                    status = self.pass_on(Client::Kubelet, number, self.after(3), TIMEOUT)?;
                }
                _ => pass_time(name, number)?,
            }
        }
        drop((guard, file));
        let head = (!has_sent_head).then(|| head(status, location));
        // The client may have given up.
        let _ = self.reply(status, &(head.unwrap_or_default() + PRIVATE_TEXT));
        Ok(())
    }

    /// `None` if the client hung up first.
    fn relay(&self, port: u64) -> Result<Option<u64>> {
        let address = SocketAddr::new(self.stream.local_addr()?.ip(), port.try_into()?);
        let Ok(mut app) = TcpStream::connect(address) else {
            return Ok(Some(502));
        };
        app.write_all(format!("GET {} HTTP/1.1\r\n\r\n", self.after(2)).as_bytes())?;
        let mut ends = [&app, &self.stream].map(|end| PollFd::new(end, PollFlags::IN));
        poll(&mut ends, None)?;
        if ends[0].revents().is_empty() {
            return Ok(None);
        }
        let mut head = [0; b"HTTP/1.1 200".len()];
        app.read_exact(&mut head)?;
        Ok(Some(str::from_utf8(&head[head.len() - 3..])?.parse()?))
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

    fn reply(&self, status: u64, text: &str) -> io::Result<()> {
        let mut stream = &self.stream;
        match self.protocol {
            Protocol::Http => stream.write_all(text.as_bytes()),
            Protocol::Https => {
                tls::write_text(stream, text)?;
                tls::close_notify(stream)
            }
            Protocol::Grpc => {
                grpc::answer(stream, status == 200)?;
                // A gRPC server leaves it to the client to close.
                io::copy(&mut stream, &mut io::sink()).map(drop)
            }
        }
    }
}

fn head(status: u64, location: Option<String>) -> String {
    let location = location.map_or(String::new(), |to| format!("Location: {to}\r\n"));
    format!(
        "HTTP/1.1 {status} Status\r\n{location}Set-Cookie: {PRIVATE_TEXT}\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n",
        PRIVATE_TEXT.len(),
    )
}

/// Runs a step that needs no client.
fn pass_time(name: &str, number: u64) -> Result<()> {
    match name {
        "cpu" => spend_cpu(number * MS),
        "meter" => {
            let end_ns = thread_cpu_ns() + number * MS;
            while thread_cpu_ns() < end_ns {}
        }
        "spin" => {
            let end = Instant::now() + Duration::from_millis(number);
            while Instant::now() < end {
                hint::spin_loop();
            }
        }
        "sleep" => sleep_ms(number),
        "trouble" => sleep_ms(number * u64::from(Path::new(TROUBLE_FILE).exists())),
        "mutex" => wait_for_a_sleeping_holder(number),
        "switches" => switch_threads(number)?,
        "call" => {
            let mut peer = TcpStream::connect(env::var("PEER")?)?;
            peer.write_all(b"GET /work HTTP/1.0\r\n\r\n")?;
            io::copy(&mut peer, &mut io::sink())?;
        }
        _ => bail!("unknown step {name}"),
    }
    Ok(())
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

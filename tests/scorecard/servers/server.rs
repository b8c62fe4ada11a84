//! A Rust server that runs the steps in its environment (docs/scorecard.md).

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};
use std::{env, hint, process, thread};

use anyhow::{Context, Result, bail};
use socket2::{Domain, SockRef, Socket, Type};
use throttletrace_tests::clock::{MS, sleep_ms, thread_cpu_ns};

static LOCK: Mutex<()> = Mutex::new(());

pub fn serve() -> Result<()> {
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(0)
    });
    run(&env::var("STARTUP")?, None)?;
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.bind(&SocketAddr::from((Ipv4Addr::UNSPECIFIED, env::var("PORT")?.parse()?)).into())?;
    socket.listen(env::var("BACKLOG")?.parse()?)?;
    let listener = TcpListener::from(socket);
    let dispatch: Box<dyn Fn(TcpStream)> = match env::var("MODEL")?.as_str() {
        "threads" => Box::new(|stream| drop(thread::spawn(|| handle(stream)))),
        "pool" => Box::new(pool(env::var("WORKERS")?.parse()?)),
        _ => Box::new(handle),
    };
    println!("ready");
    loop {
        dispatch(listener.accept()?.0);
    }
}

fn pool(workers: usize) -> impl Fn(TcpStream) {
    let (sender, queue) = mpsc::channel();
    let queue = Arc::new(Mutex::new(queue));
    for _ in 0..workers {
        let queue = Arc::clone(&queue);
        let next = move || queue.lock().ok()?.recv().ok();
        thread::spawn(|| std::iter::from_fn(next).for_each(handle));
    }
    move |stream| drop(sender.send(stream))
}

fn handle(stream: TcpStream) {
    // The prober has often gone by the time of the reply.
    if let Err(error) = reply(&stream)
        && !error.is::<io::Error>()
    {
        eprintln!("server: {error:#}");
    }
}

fn reply(mut stream: &TcpStream) -> Result<()> {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    let request = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let rest = match request.first().and_then(|line| line.split(' ').nth(1)) {
        None => return Ok(()),
        Some("/ping") => head(200) + "ok",
        Some("/moved") => head(302) + "ok",
        Some("/work") => run(&env::var("WORK")?, Some(stream))?,
        Some(_) => run(&env::var("HEALTH")?, Some(stream))?,
    };
    Ok(stream.write_all(rest.as_bytes())?)
}

fn head(status: u64) -> String {
    let location = if status == 302 {
        "Location: /healthz\r\n"
    } else {
        ""
    };
    format!("HTTP/1.1 {status} \r\n{location}Connection: close\r\nContent-Length: 2\r\n\r\n")
}

/// Returns what is left to send. Locks are held until the last step ends.
fn run(steps: &str, client: Option<&TcpStream>) -> Result<String> {
    let (mut unsent, mut _guard, mut _file) = (head(200), None, None);
    for step in steps.split_whitespace() {
        let (name, number) = step.split_once(':').unwrap_or((step, "0"));
        let number: u64 = number.parse()?;
        match name {
            "cpu" => {
                let end_ns = thread_cpu_ns() + number * MS;
                compute_while(|| thread_cpu_ns() < end_ns);
            }
            "spin" => {
                let end = Instant::now() + Duration::from_millis(number);
                compute_while(|| Instant::now() < end);
            }
            "sleep" => sleep_ms(number),
            "lock" => _guard = Some(LOCK.lock().unwrap_or_else(PoisonError::into_inner)),
            "flock" => _file.insert(File::create(env::var("LOCK_FILE")?)?).lock()?,
            "call" => {
                let mut peer = TcpStream::connect(env::var("PEER")?)?;
                peer.write_all(b"GET /work HTTP/1.0\r\n\r\n")?;
                io::copy(&mut peer, &mut io::sink())?;
            }
            "status" => unsent = head(number),
            "headers" => {
                client.context("no client")?.write_all(unsent.as_bytes())?;
                unsent.clear();
            }
            "reset" => {
                SockRef::from(client.context("no client")?).set_linger(Some(Duration::ZERO))?;
                return Ok(String::new());
            }
            _ => bail!("unknown step {step}"),
        }
    }
    Ok(unsent + "ok")
}

fn compute_while(more: impl Fn() -> bool) {
    while more() {
        for round in 0..1000 {
            hint::black_box(round);
        }
    }
}

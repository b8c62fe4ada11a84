//! Two threads on one CPU that wake each other through pipes, which is nothing but context
//! switches, or through a loopback connection.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::Result;
use throttletrace_tests::workload::process::Process;
use throttletrace_tests::workload::{cpus, pin};

use crate::estimate::median;
use crate::stage::Place;

/// Short, so that the median batch is one that nothing else interrupted.
const TRIPS_PER_BATCH: u64 = 50;

#[derive(Clone, Copy)]
pub struct Played {
    pub ns_per_switch: f64,
    pub switches: u64,
}

pub struct PingPong(Process);

impl PingPong {
    pub fn start(place: &Place) -> Result<Self> {
        Self::start_with(place, "--ping-pong=false")
    }

    pub fn over_loopback(place: &Place) -> Result<Self> {
        Self::start_with(place, "--ping-pong=true")
    }

    fn start_with(place: &Place, flag: &str) -> Result<Self> {
        let argv = [env::current_exe()?.into(), flag.into()];
        Process::start(&place.container, &argv, &[]).map(Self)
    }

    /// `rate` caps the switches in a second.
    pub fn play(&mut self, ms: u64, rate: Option<u64>) -> Result<Played> {
        self.0.send(&(ms, rate))?;
        let (ns_per_switch, switches) = self.0.receive()?;
        Ok(Played {
            ns_per_switch,
            switches,
        })
    }
}

/// The child's side.
pub fn serve(over_loopback: bool) -> Result<()> {
    pin(cpus()?.pop())?;
    if !over_loopback {
        return play(io::pipe()?, io::pipe()?);
    }
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let (client, (server, _)) = (
        TcpStream::connect(listener.local_addr()?)?,
        listener.accept()?,
    );
    play((server.try_clone()?, client.try_clone()?), (client, server))
}

fn play<R: Read + Send + 'static, W: Write + Send + 'static>(
    (mut pinged, mut ping): (R, W),
    (mut ponged, mut pong): (R, W),
) -> Result<()> {
    thread::spawn(
        move || while pinged.read_exact(&mut [0]).is_ok() && pong.write_all(&[0]).is_ok() {},
    );
    for line in io::stdin().lines() {
        let (ms, rate): (u64, Option<u64>) = serde_json::from_str(&line?)?;
        let (start, mut batches, mut switches) = (Instant::now(), Vec::new(), 0);
        while start.elapsed() < Duration::from_millis(ms) {
            let batch = Instant::now();
            for _ in 0..TRIPS_PER_BATCH {
                ping.write_all(&[0])?;
                ponged.read_exact(&mut [0])?;
            }
            batches.push(batch.elapsed().as_nanos() as f64 / (2 * TRIPS_PER_BATCH) as f64);
            switches += 2 * TRIPS_PER_BATCH;
            if let Some(rate) = rate {
                let due = Duration::from_secs_f64(switches as f64 / rate as f64);
                thread::sleep(due.saturating_sub(start.elapsed()));
            }
        }
        println!("{}", serde_json::to_string(&(median(batches), switches))?);
    }
    Ok(())
}

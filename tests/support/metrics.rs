//! Reads the recorder's port, as a scraper would.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Context, Result};

use crate::clock::PATIENCE;
use crate::ensure_eq;
use crate::product::Running;

/// The status and the body.
pub fn request(address: SocketAddr, method: &str, path: &str) -> Result<(u16, String)> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(format!("{method} {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply)?;
    let (head, body) = reply.split_once("\r\n\r\n").context("no HTTP reply")?;
    Ok((head.get(9..12).context("no status")?.parse()?, body.into()))
}

/// Where a recorder says that it listens.
pub fn address_of(recorder: &Running) -> Result<SocketAddr> {
    let said = recorder.stderr();
    let address = (said.lines()).find_map(|line| {
        line.strip_prefix("Serving http://")?
            .strip_suffix("/metrics")
    });
    Ok(address.context("it names no address")?.parse()?)
}

pub struct Scrape(pub String);

impl Scrape {
    pub fn of(address: SocketAddr) -> Result<Self> {
        let (status, body) = request(address, "GET", "/metrics")?;
        ensure_eq!(status, 200);
        Ok(Self(body))
    }

    /// Each series of `throttletrace_NAME` that has all of `labels`: its labels as text, and its value.
    pub fn series(&self, name: &str, labels: &[(&str, &str)]) -> Vec<(&str, f64)> {
        let all = self.0.lines().filter_map(|line| {
            let (found, value) = line
                .strip_prefix("throttletrace_")?
                .strip_prefix(name)?
                .rsplit_once(' ')?;
            (found.is_empty() || found.starts_with('{')).then_some((found, value.parse().ok()?))
        });
        let has = |found: &str, (key, value): &(&str, &str)| {
            found.contains(&format!("{key}=\"{value}\""))
        };
        all.filter(|(found, _)| labels.iter().all(|label| has(found, label)))
            .collect()
    }

    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.series(name, labels)
            .iter()
            .map(|(_, value)| value)
            .sum()
    }
}

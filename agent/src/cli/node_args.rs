//! The flags of `top` and `record`, and those that choose among saved incidents.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::{Duration, SystemTime},
};

use clap::Args;

use super::args::{Node, Specs, parse_duration, parse_path};

#[derive(Args)]
pub struct Scope {
    /// What to trace, in any form that `throttletrace --cgroup` takes [default: every pod]
    #[arg(long = "cgroup", value_name = "TARGET", num_args = 1..)]
    pub targets: Vec<String>,

    /// Stop after this long, such as 30s or 5m [default: at Ctrl-C or SIGTERM]
    #[arg(long, value_parser = parse_duration)]
    pub duration: Option<Duration>,

    #[command(flatten)]
    pub specs: Specs,

    /// Ask this API server for specs, events and reasons [default: the pod's service account, if any]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// Also count any client's requests for this path as probes, such as a load balancer's
    #[arg(long = "probe-path", value_name = "PATH", value_parser = parse_path)]
    pub probe_paths: Vec<String>,

    #[command(flatten)]
    pub node: Node,
}

#[derive(Args)]
pub struct Top {
    /// Print each ranking as one line of JSON, with each container's recent probes
    #[arg(long)]
    pub json: bool,

    /// The time between two rankings
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = "2s")]
    pub interval: Duration,

    #[command(flatten)]
    pub scope: Scope,
}

#[derive(Args)]
pub struct Record {
    /// Where incidents are saved; it is made if need be
    #[arg(long)]
    pub dir: PathBuf,

    /// The most that its incidents may take in all, such as 200M or 2Gi
    #[arg(long, value_name = "SIZE", value_parser = parse_size, default_value = "512Mi")]
    pub max_size: u64,

    /// Delete incidents that are older than this
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = "14d")]
    pub max_age: Duration,

    /// How much to save from before the trouble
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = "3m")]
    pub before: Duration,

    /// How long to go on recording after it
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = "1m")]
    pub after: Duration,

    /// Serve /metrics and /healthz here, such as 127.0.0.1:9790 or :9790 [default: open no port]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    pub listen: Option<SocketAddr>,

    #[command(flatten)]
    pub scope: Scope,
}

fn parse_size(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.to_ascii_lowercase();
    let unit = unit.strip_suffix('b').unwrap_or(&unit);
    let (unit, base) = unit
        .strip_suffix('i')
        .map_or((unit, 1000f64), |unit| (unit, 1024.0));
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|known| *known == unit);
    let bytes = (number.trim().parse::<f64>().ok().zip(power))
        .map(|(number, power)| number * base.powi(power as i32));
    match bytes {
        Some(bytes) if bytes >= 4096.0 => Ok(bytes as u64),
        _ => Err("give a size of 4Ki or more, such as 200M, 512Mi or 2GiB".into()),
    }
}

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let on = |host: Ipv4Addr, port: &str| Some(SocketAddr::from((host, port.parse().ok()?)));
    let short = match text.split_once(':') {
        Some(("", port)) => on(Ipv4Addr::UNSPECIFIED, port),
        Some(("localhost", port)) => on(Ipv4Addr::LOCALHOST, port),
        _ => None,
    };
    // A manifest must put a pod's address in brackets before it knows the family.
    let short = short.or_else(|| {
        let (host, port) = text.strip_prefix('[')?.split_once("]:")?;
        on(host.parse().ok()?, port)
    });
    (short.or(text.parse().ok()))
        .ok_or("give an address and a port, such as 127.0.0.1:9790, [::]:9790 or :9790".into())
}

/// A time in UTC, a date, or how long ago.
pub fn parse_since(text: &str) -> Result<SystemTime, String> {
    let ago = parse_duration(text).ok();
    (humantime::parse_rfc3339_weak(text).ok())
        .or_else(|| humantime::parse_rfc3339(&format!("{text}T00:00:00Z")).ok())
        .or_else(|| SystemTime::now().checked_sub(ago?))
        .ok_or(
            "give how long ago, such as 2h, or a time in UTC, such as 2026-03-01T10:40:00Z".into(),
        )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_written_as_kubernetes_or_as_people_do() {
        let sizes =
            ["8192", "200M", "512Mi", "1.5GB", "2GiB", "64k"].map(|text| parse_size(text).ok());
        assert_eq!(
            sizes,
            [8192, 200_000_000, 512 << 20, 1_500_000_000, 2 << 30, 64_000].map(Some)
        );
        for bad in ["", "0", "-5M", "M", "5X", "NaN", "1e9"] {
            assert!(parse_size(bad).is_err(), "{bad}");
        }
    }
}

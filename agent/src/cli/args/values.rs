//! Reads the values of flags.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use throttletrace_core::event::Spec;

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_secs(366 * 24 * 3600);
    let seconds = text
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    match seconds.or_else(|| humantime::parse_duration(text).ok()) {
        Some(duration) if !duration.is_zero() && duration <= YEAR => Ok(duration),
        _ => Err("give a time above zero and up to a year, such as 30s, 5m or 1h30m".into()),
    }
}

pub fn parse_spec(text: &str) -> Result<Box<Spec>, serde_json::Error> {
    serde_json::from_str(text)
}

pub fn parse_path(text: &str) -> Result<String, String> {
    if text.starts_with('/') && text.len() < 128 && !text.contains(['?', '#', ' ']) {
        Ok(text.into())
    } else {
        Err("give a path such as /healthz, of under 128 bytes and with no query".into())
    }
}

pub fn parse_folder(text: &str) -> Result<PathBuf, String> {
    let folder = Path::new(text)
        .canonicalize()
        .map_err(|error| error.to_string())?;
    if folder.is_dir() {
        Ok(folder)
    } else {
        Err("it is not a folder".into())
    }
}

pub fn parse_size(text: &str) -> Result<u64, String> {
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

pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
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

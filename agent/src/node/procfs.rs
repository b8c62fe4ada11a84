//! Reads a process, and its network namespace, through /proc.

use std::{
    collections::{BTreeMap, HashSet},
    fs::{self, File},
    io::{BufRead, BufReader},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    ops::Range,
    os::unix::fs::MetadataExt,
};

use rustix::time::ClockId;

use super::files::{Files, Folder, Owner};
use crate::kernel::{clock_ns, now};
use throttletrace_core::units::{MS, Time};

/// CPU time, by (process, thread).
pub type Used = BTreeMap<(u32, u32), u64>;

/// USER_HZ is 100 on every architecture that BPF runs on.
pub const CLOCK_TICK_NS: u64 = 10 * MS;
/// Lines of a table, and descriptors of a process, that are looked at.
const MAX_ITEMS: usize = 16_384;
const LISTEN_STATE: &str = "0A";

fn lines(pid: u32, table: &str) -> impl Iterator<Item = String> + use<> {
    let file = File::open(format!("/proc/{pid}/net/{table}")).into_iter();
    file.flat_map(|file| BufReader::new(file).lines().map_while(Result::ok))
        .take(MAX_ITEMS)
}

pub fn netns(pid: u32) -> Option<u32> {
    fs::metadata(format!("/proc/{pid}/ns/net"))
        .ok()
        .map(|namespace| namespace.ino() as u32)
}

/// The process's network namespace, if it is still that one.
pub fn open_netns(pid: u32, netns: u32) -> Option<File> {
    let file = File::open(format!("/proc/{pid}/ns/net")).ok()?;
    (file.metadata().ok()?.ino() as u32 == netns).then_some(file)
}

/// The sum of fields of `stat` that count clock ticks. They are numbered from after the name,
/// which may hold anything.
fn stat_ns(files: &Files, pid: u32, fields: &[usize]) -> Option<u64> {
    let open = || Folder::open(format!("/proc/{pid}").as_ref());
    let stat = files.read(Owner::Process(pid), open, |folder| folder.read("stat"))?;
    let (_, after_name) = stat.rsplit_once(") ")?;
    let ticks = |field: &usize| after_name.split(' ').nth(*field)?.parse::<u64>().ok();
    Some(fields.iter().map(ticks).sum::<Option<u64>>()? * CLOCK_TICK_NS)
}

/// Of all its threads, past and present.
pub fn cpu_ns(files: &Files, pid: u32) -> Option<u64> {
    const USER_AND_SYSTEM_TIME: [usize; 2] = [11, 12];
    stat_ns(files, pid, &USER_AND_SYSTEM_TIME)
}

pub fn name(pid: u32) -> Option<String> {
    let comm = fs::read(format!("/proc/{pid}/comm")).ok()?;
    Some(String::from_utf8_lossy(&comm).trim_end().into())
}

/// A process's or a thread's `status`. It is empty once that has gone.
pub struct Status(String);

impl Status {
    pub fn of(id: u32) -> Self {
        let bytes = fs::read(format!("/proc/{id}/status")).unwrap_or_default();
        Self(String::from_utf8_lossy(&bytes).into())
    }

    fn field(&self, name: &str) -> Option<&str> {
        let mut lines = self.0.lines().filter_map(|line| line.split_once(':'));
        lines
            .find(|line| line.0 == name)?
            .1
            .split_whitespace()
            .next()
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        self.field(name)?.parse().ok()
    }

    /// Go's runtime catches nearly every signal, and SIGURG, which almost nothing else does.
    pub fn is_go(&self) -> bool {
        let caught = (self.field("SigCgt")).and_then(|set| u64::from_str_radix(set, 16).ok());
        caught.is_some_and(|set| set & 1 << (libc::SIGURG - 1) != 0 && set.count_ones() > 48)
    }
}

/// The system call that a thread sleeps in.
pub struct Call {
    pub number: libc::c_long,
    /// The address of the code that made it.
    pub from: u64,
}

/// `Ok(None)` for a thread that is not asleep.
pub fn sleeps_in(tid: u32) -> std::io::Result<Option<Call>> {
    let text = fs::read_to_string(format!("/proc/{tid}/syscall"))?;
    let call = || {
        Some(Call {
            number: text.split(' ').next()?.parse().ok()?,
            from: u64::from_str_radix(text.trim_end().rsplit_once(" 0x")?.1, 16).ok()?,
        })
    };
    Ok(call())
}

/// Where it has loaded the files whose names start in one of these ways.
pub fn mappings(pid: u32, libraries: &[&str]) -> Vec<Range<u64>> {
    let maps = File::open(format!("/proc/{pid}/maps")).into_iter();
    let lines = maps.flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
    let found = lines.take(MAX_ITEMS).filter_map(|line| {
        let (_, file) = line.rsplit_once('/')?;
        libraries.iter().find(|name| file.starts_with(**name))?;
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
    });
    found.collect()
}

/// Rounded down to a clock tick.
pub fn started(pid: u32) -> Option<Time> {
    const START_TIME: usize = 19;
    let started_ns = stat_ns(&Files::default(), pid, &[START_TIME])?;
    // It is counted from boot, which includes time suspended.
    let age_ns = clock_ns(ClockId::Boottime).saturating_sub(started_ns);
    Some(now().minus(age_ns))
}

pub fn addresses(pid: u32) -> HashSet<IpAddr> {
    let mut found = local_v4(lines(pid, "fib_trie"));
    let v6 =
        lines(pid, "if_inet6").filter_map(|line| u128::from_str_radix(line.get(..32)?, 16).ok());
    found.extend(v6.map(|bits| IpAddr::from(Ipv6Addr::from(bits))));
    found
}

/// In fib_trie, each address is followed by a line for each of its routes.
fn local_v4(lines: impl Iterator<Item = String>) -> HashSet<IpAddr> {
    let (mut found, mut last) = (HashSet::new(), None);
    for line in lines {
        match line.trim().strip_prefix("|-- ") {
            Some(address) => last = address.parse::<IpAddr>().ok(),
            None if line.ends_with("/32 host LOCAL") => found.extend(last),
            None => {}
        }
    }
    found
}

pub struct Listener {
    pub address: SocketAddr,
    pub inode: u64,
    /// Connections in its accept queue.
    pub waiting: u32,
}

/// Listening sockets come first, so the rest is never read.
pub fn listeners(pid: u32) -> Vec<Listener> {
    let table = |name| lines(pid, name).skip(1).map_while(|line| listener(&line));
    table("tcp").chain(table("tcp6")).collect()
}

fn listener(line: &str) -> Option<Listener> {
    let fields: Vec<&str> = line.split_whitespace().collect();
    let (host, port) = fields
        .get(1)
        .filter(|_| fields.get(3) == Some(&LISTEN_STATE))?
        .split_once(':')?;
    // Printed as 32-bit words in the machine's byte order.
    let words = (0..host.len())
        .step_by(8)
        .map(|at| u32::from_str_radix(host.get(at..at + 8)?, 16).ok());
    let bytes: Vec<u8> = words
        .collect::<Option<Vec<_>>>()?
        .into_iter()
        .flat_map(u32::to_ne_bytes)
        .collect();
    let ip = match <[u8; 4]>::try_from(bytes.as_slice()) {
        Ok(v4) => IpAddr::from(Ipv4Addr::from(v4)),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical(),
    };
    Some(Listener {
        address: SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?),
        inode: fields.get(9)?.parse().ok()?,
        waiting: u32::from_str_radix(fields.get(4)?.split_once(':')?.1, 16).ok()?,
    })
}

pub fn socket_inodes(pid: u32) -> HashSet<u64> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd"))
        .into_iter()
        .flatten()
        .flatten();
    let links = descriptors
        .take(MAX_ITEMS)
        .filter_map(|entry| fs::read_link(entry.path()).ok());
    links
        .filter_map(|link| {
            link.to_str()?
                .strip_prefix("socket:[")?
                .strip_suffix(']')?
                .parse()
                .ok()
        })
        .collect()
}

pub fn listen_overflows(pid: u32) -> Option<u64> {
    let mut rows = lines(pid, "netstat").filter(|line| line.starts_with("TcpExt:"));
    let (names, values) = (rows.next()?, rows.next()?);
    let column = names
        .split(' ')
        .position(|name| name == "ListenOverflows")?;
    values.split(' ').nth(column)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn finds_this_processs_own_listener() {
        let (socket, pid) = (
            TcpListener::bind("127.0.0.1:0").unwrap(),
            std::process::id(),
        );
        let address = socket.local_addr().unwrap();
        let _client = std::net::TcpStream::connect(address).unwrap();
        let found = listeners(pid)
            .into_iter()
            .find(|found| found.address == address)
            .unwrap();
        assert!(socket_inodes(pid).contains(&found.inode));
        assert_eq!(found.waiting, 1);
        assert!(addresses(pid).contains(&address.ip()));
        assert!(listen_overflows(pid).is_some());
    }
}

//! Handlers that wait for one kind of thing each. The path is `/wait/MS/KIND/REST`.
//!
//! | Kind | Does |
//! |---|---|
//! | `pipe` | writes more than fits to the named pipe `/REST` |
//! | `resolve` | asks [`RESOLVER`] with a blocking read, again after each MS, until it answers |
//! | `resolve-unconnected` | the same with `poll` and no `connect`, as musl does |
//! | `resolve-in-a-loop` | the same with `epoll`, as Go does |
//! | `touch` | maps the file `/REST`, and reads its pages for that long |

use std::fs::{self, File};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, UdpSocket};
use std::time::{Duration, Instant};
use std::{hint, ptr};

use anyhow::{Result, bail};
use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, munmap};

/// Only for use in a network namespace of the test's own.
pub const RESOLVER: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 53));

/// A header after its id, and the question for the address of `db.invalid`.
const QUERY: &[u8] = b"\x01\0\0\x01\0\0\0\0\0\0\x02db\x07invalid\0\0\x01\0\x01";
const ATTEMPTS: u16 = 3;

/// `rest` is `/KIND/REST`.
pub(super) fn wait(ms: u64, rest: &str) -> Result<()> {
    let (time, kind) = (
        Duration::from_millis(ms),
        rest.split('/').nth(1).unwrap_or_default(),
    );
    let file = rest.get(1 + kind.len()..).unwrap_or_default();
    match kind {
        "pipe" => Ok(fs::write(file, vec![b'x'; 2 << 20])?),
        "touch" => touch(&File::open(file)?, time),
        _ => resolve(kind, time),
    }
}

fn resolve(kind: &str, patience: Duration) -> Result<()> {
    let timeout = Timespec::try_from(patience)?;
    for id in 1..=ATTEMPTS {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        if kind != "resolve-unconnected" {
            socket.connect(RESOLVER)?;
        }
        socket.send_to(&[&id.to_be_bytes(), QUERY].concat(), RESOLVER)?;
        let is_answered = match kind {
            "resolve" => {
                socket.set_read_timeout(Some(patience))?;
                socket.recv(&mut [0; 512]).is_ok()
            }
            "resolve-unconnected" => {
                poll(&mut [PollFd::new(&socket, PollFlags::IN)], Some(&timeout))? > 0
            }
            "resolve-in-a-loop" => {
                let poller = epoll::create(epoll::CreateFlags::CLOEXEC)?;
                let key = epoll::EventData::new_u64(0);
                epoll::add(&poller, &socket, key, epoll::EventFlags::IN)?;
                let mut events = [MaybeUninit::uninit()];
                !epoll::wait(&poller, &mut events, Some(&timeout))?
                    .0
                    .is_empty()
            }
            _ => bail!("unknown wait {kind}"),
        };
        if is_answered {
            return Ok(());
        }
    }
    bail!("no answer to {ATTEMPTS} queries")
}

#[allow(unsafe_code, reason = "only a mapped file gives page faults that wait")]
fn touch(file: &File, time: Duration) -> Result<()> {
    let (len, end) = (
        usize::try_from(file.metadata()?.len())?,
        Instant::now() + time,
    );
    // SAFETY: the mapping is new, is read only within its length, and the test leaves the file alone.
    unsafe {
        let pages = mmap(
            ptr::null_mut(),
            len,
            ProtFlags::READ,
            MapFlags::SHARED,
            file,
            0,
        )?;
        madvise(pages, len, Advice::Random)?;
        for offset in (0..len).step_by(4096).cycle() {
            hint::black_box(pages.cast::<u8>().add(offset).read_volatile());
            if Instant::now() > end {
                break;
            }
        }
        Ok(munmap(pages, len)?)
    }
}

//! Cuts each accepted connection into turns, and reports the steps of a random sample of them.
//!
//! A turn begins with the first data that follows a write. It is drawn as it begins, so nothing
//! that happens to it can change its chance. The agent decides which turns are requests.

use aya_ebpf::{
    helpers::generated::{bpf_get_prandom_u32, bpf_probe_read_user},
    macros::map,
    maps::HashMap,
};

use super::servers;
use crate::{
    abi::{OPENING_TURNS, REPLY_HEAD_BYTES, Server, StepRecord, kind},
    common::{
        counter::Counter,
        gate::{self, ANY_CLIENT},
        memory::layout,
        output::{RECORDS, count_loss, now, quarters_of_the_ring, room_below},
        sock::Sock,
        structs::with_current,
    },
};

/// Arrivals, and writes, reported in each turn.
const MAX_STEPS: u8 = 8;
/// A later write is reported only this long after the last, and this share of the turn's age. So a
/// reply's end is known that closely, and a stream of an hour takes under 500 records.
const LEAST_GAP_NS: u64 = 1_000_000;
const GAP_DIVISOR: u64 = 32;
/// These records give way before any others.
const RING_QUARTERS: u64 = 2;

#[repr(C)]
struct Connection {
    since: u64,
    /// The times of this turn's start, and of the last step that was reported.
    turn_at: u64,
    reported_at: u64,
    server: Server,
    turn: u32,
    /// The odds at which this turn was drawn; 0 if it was not.
    one_in: u32,
    /// Sequence numbers: the end of the data seen, and where the last write and this turn began.
    received: u32,
    last_write: u32,
    turn_began: u32,
    arrivals: u8,
    writes: u8,
    is_waiting: bool,
    is_probe: bool,
    has_written: bool,
    /// The agent has heard of it, and so must hear of its end.
    is_known: bool,
    _pad: [u8; 6],
}

/// By socket. The loader sets the size.
#[map]
static CONNECTIONS: HashMap<u64, Connection> = HashMap::with_max_entries(1, 0);

/// A power of two, or 0 until the agent starts the sampling.
static mut ONE_IN: u64 = 0;
static LOSSES: Counter = Counter::new();

#[inline(always)]
pub fn sample_one_in(odds: u64) {
    // SAFETY: an aligned word.
    unsafe { (&raw mut ONE_IN).write_volatile(odds) };
}

#[inline(always)]
fn odds() -> u32 {
    // SAFETY: an aligned word.
    unsafe { (&raw const ONE_IN).read_volatile() as u32 }
}

#[inline(always)]
fn draw() -> u32 {
    // SAFETY: the helper takes no arguments.
    let (odds, lot) = (odds(), unsafe { bpf_get_prandom_u32() });
    if lot & odds.wrapping_sub(1) == 0 {
        odds
    } else {
        0
    }
}

/// Between sequence numbers, which wrap.
#[inline(always)]
fn distance(from: u32, to: u32) -> i32 {
    to.wrapping_sub(from) as i32
}

#[inline(always)]
fn written(sock: Sock<false>) -> u32 {
    sock.0.read(layout!(tcp_write_next))
}

#[inline(always)]
fn find(sock: Sock<false>) -> Option<&'static mut Connection> {
    // SAFETY: the map is preallocated. Only a write can race with another step, and the agent
    // takes the two in either order.
    (CONNECTIONS.get_ptr_mut(sock.0.address())).map(|found| unsafe { &mut *found })
}

/// What a write begins with.
#[derive(Clone, Copy)]
pub struct Bytes {
    /// A user address; 0 for a write from a file or a pipe.
    pub buffer: u64,
    pub len: u32,
    /// With the buffers that follow.
    pub total: u32,
}

impl Bytes {
    pub const UNREADABLE: Self = Self {
        buffer: 0,
        len: 0,
        total: 0,
    };
}

struct Step {
    kind: u32,
    at: u64,
    cgroup: u64,
    bytes: Bytes,
}

impl Step {
    #[inline(always)]
    fn now(kind: u32) -> Self {
        Self {
            kind,
            at: now(),
            cgroup: 0,
            bytes: Bytes::UNREADABLE,
        }
    }
}

impl Connection {
    #[inline(never)]
    fn report(&mut self, sock: Sock<false>, step: &Step) {
        (self.is_known, self.reported_at) = (true, step.at);
        let room = room_below(quarters_of_the_ring(RING_QUARTERS));
        let Some((flags, mut entry)) =
            room.and_then(|flags| Some((flags, RECORDS.reserve::<StepRecord>(0)?)))
        else {
            LOSSES.add(1);
            return count_loss();
        };
        let record = entry.as_mut_ptr();
        // SAFETY: every write stays inside the reserved record, and the helper checks its source.
        unsafe {
            (*record).kind = step.kind;
            (*record).turn = self.turn;
            (*record).at = step.at;
            (*record).socket = sock.0.address();
            (*record).since = self.since;
            (*record).sent_at = sock.0.read(layout!(tcp_sent_at));
            (*record).cgroup = step.cgroup;
            (*record).server = self.server;
            (*record).one_in = self.one_in;
            (*record).len = step.bytes.len;
            (*record).total = step.bytes.total;
            (*record)._pad = 0;
            (*record).unread = sock.unread();
            (*record).losses = LOSSES.get() as u32;
            (*record).head = [0; REPLY_HEAD_BYTES];
            if step.bytes.buffer != 0 {
                // The barrier keeps the bound on the very register that the helper is given.
                let len =
                    core::hint::black_box(u64::from(step.bytes.len)).min(REPLY_HEAD_BYTES as u64);
                let head = (&raw mut (*record).head).cast();
                bpf_probe_read_user(head, len as u32, step.bytes.buffer as *const _);
            }
        }
        entry.submit(flags);
    }

    /// kubelet's connections are known by the time that anything is sent on them.
    #[inline(always)]
    fn is_ordinary(&mut self, sock: Sock<false>) -> bool {
        if self.turn == 0 && gate::is_open() {
            let followed = gate::followed(sock.0.address());
            self.is_probe |= followed.is_some_and(|it| it.client > ANY_CLIENT);
        }
        !self.is_probe
    }

    /// Data has come, up to the sequence number `end`. `at` is 0 for now.
    #[inline(never)]
    fn arrive(&mut self, sock: Sock<false>, end: u32, kind: u32, at: u64) {
        let len = end.wrapping_sub(self.received);
        self.received = end;
        let was_drawn = self.one_in != 0;
        if !self.is_waiting {
            self.turn = self.turn.saturating_add(1);
            (self.is_waiting, self.arrivals, self.writes) = (true, 0, 0);
            self.turn_began = written(sock);
            // A TLS handshake can be told from a request only if all of it is seen.
            if self.turn > OPENING_TURNS {
                self.one_in = draw();
            }
        }
        // A turn that is not drawn is still reported as the end of one that was.
        if (was_drawn || self.one_in != 0) && self.arrivals < MAX_STEPS {
            self.arrivals += 1;
            let mut step = Step::now(kind);
            step.bytes.len = len;
            if at != 0 {
                step.at = at;
            }
            self.turn_at = step.at;
            self.report(sock, &step);
        }
    }

    #[inline(always)]
    fn is_due(&self) -> bool {
        let at = now();
        let gap = (at.wrapping_sub(self.turn_at) / GAP_DIVISOR).max(LEAST_GAP_NS);
        at.wrapping_sub(self.reported_at) >= gap
    }

    /// Finds by the sequence numbers what no hook saw.
    #[inline(never)]
    fn catch_up(&mut self, sock: Sock<false>) {
        // A write that was seen may not have been queued yet when the turn began.
        let is_settled = self.turn_began != self.last_write;
        if self.is_waiting && is_settled && written(sock) != self.turn_began {
            self.is_waiting = false;
            if self.one_in != 0 {
                self.report(sock, &Step::now(kind::STEP_MISSED));
            }
        }
        let end: u32 = sock.0.read(layout!(tcp_receive_next));
        // A FIN takes one number.
        if distance(self.received, end) > 1 {
            // Data on the handshake's last segment does not pass `tcp_probe`.
            let (kind, at) = match self.turn {
                0 => (kind::STEP_ARRIVED, self.since),
                _ => (kind::STEP_MISSED, 0),
            };
            self.arrive(sock, end, kind, at);
        }
    }

    /// False if the writer is not traced.
    #[inline(never)]
    fn write(&mut self, sock: Sock<false>, bytes: &Bytes) -> bool {
        let position = written(sock);
        // A write that found no room is tried again.
        if position == self.last_write {
            return true;
        }
        (self.last_write, self.is_waiting) = (position, false);
        let is_reported = self.one_in != 0 && (self.writes < MAX_STEPS || self.is_due());
        if self.has_written && !is_reported {
            return true;
        }
        let (cgroup, is_traced) =
            with_current!(|task| (task.group().id(), task.group().is_traced()));
        if !self.has_written {
            self.has_written = true;
            servers::note_writer(&self.server, is_traced);
        }
        if is_traced && is_reported {
            self.writes = self.writes.saturating_add(1);
            let step = Step {
                cgroup,
                bytes: *bytes,
                ..Step::now(kind::STEP_WROTE)
            };
            self.report(sock, &step);
        }
        is_traced
    }

    #[inline(always)]
    fn end(&mut self, sock: Sock<false>, kind: u32) {
        if self.is_known {
            self.report(sock, &Step::now(kind));
        }
        if kind != kind::STEP_PEER_CLOSED {
            let _ = CONNECTIONS.remove(sock.0.address());
        }
    }
}

/// `turn` is 0 for a new connection, and past the opening for one that is met later.
#[inline(never)]
fn add(sock: Sock<false>, turn: u32) {
    if odds() == 0 {
        return;
    }
    let since = now();
    let server = Server {
        netns: sock.netns(),
        end: sock.end(true),
    };
    if servers::is_passed_over(&server, since) {
        return;
    }
    let mut connection = Connection {
        since,
        turn_at: since,
        reported_at: since,
        server,
        turn,
        one_in: if turn == 0 { draw() } else { 0 },
        received: sock.0.read(layout!(tcp_receive_next)),
        last_write: written(sock).wrapping_sub(1),
        turn_began: 0,
        arrivals: 0,
        writes: 0,
        is_waiting: false,
        is_probe: false,
        has_written: false,
        is_known: false,
        _pad: [0; 6],
    };
    let is_full = (CONNECTIONS.insert(sock.0.address(), &connection, 0)).is_err();
    if is_full && turn != 0 {
        connection.one_in = draw();
        if connection.one_in != 0 {
            connection.report(sock, &Step::now(kind::STEP_NO_ROOM));
        }
    }
}

#[inline(always)]
pub fn at_birth(sock: Sock<false>) {
    add(sock, 0);
}

/// `end` is the sequence number after the segment's data.
#[inline(always)]
pub fn at_segment(sock: Sock<false>, end: u32, has_data: bool) {
    let mut found = find(sock);
    if found.is_none() && has_data && sock.is_accepted() {
        // A keep-alive probe or a repeat carries nothing new.
        if distance(sock.0.read(layout!(tcp_receive_next)), end) > 0 {
            add(sock, OPENING_TURNS);
            found = find(sock);
        }
    }
    if let Some(connection) = found
        && connection.is_ordinary(sock)
    {
        connection.catch_up(sock);
        if has_data && distance(connection.received, end) > 0 {
            connection.arrive(sock, end, kind::STEP_ARRIVED, 0);
        }
    }
}

#[inline(always)]
pub fn at_write(sock: Sock<false>, bytes: impl FnOnce() -> Bytes) {
    if let Some(connection) = find(sock)
        && connection.is_ordinary(sock)
    {
        connection.catch_up(sock);
        let bytes = if connection.one_in != 0 {
            bytes()
        } else {
            Bytes::UNREADABLE
        };
        if !connection.write(sock, &bytes) {
            connection.end(sock, kind::STEP_FOREIGN);
        }
    }
}

#[inline(always)]
pub fn at_close(sock: Sock<false>, by_peer: bool) {
    let Some(connection) = find(sock) else { return };
    if connection.is_ordinary(sock) {
        connection.catch_up(sock);
    }
    let kind = match by_peer {
        true => kind::STEP_PEER_CLOSED,
        false => kind::STEP_CLOSED,
    };
    connection.end(sock, kind);
}

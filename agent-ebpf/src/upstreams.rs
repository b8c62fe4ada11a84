//! How long traced threads wait on their other connections, such as to a database.

use aya_ebpf::{macros::map, maps::LruHashMap};

use crate::{
    abi::{MAX_FOLLOWED, kind, tcp},
    gate,
    hook::{Arguments, tracepoint},
    memory::{Ptr, layout},
    output::{now, send},
    sockets::{self, Sock},
    structs::with_current,
};

#[derive(Clone, Copy)]
#[repr(C)]
struct Question {
    at: u64,
    cgroup: u64,
    tid: u32,
    process: u32,
}

/// The last thing sent on each socket that has had no answer since. The oldest give way.
#[map]
static ASKED: LruHashMap<u64, Question> = LruHashMap::with_max_entries(MAX_FOLLOWED / 4, 0);

const LONG_WAIT_NS: u64 = 50_000_000;
/// The TCP header's byte of its length in words, which the flags follow.
const HEADER_LEN_AT: u32 = 12;
const FIN_OR_RST: u8 = 0x01 | 0x04;

/// The running task sends on, or connects, a socket that is no probe's.
#[inline(never)]
pub fn ask(socket: u64) {
    with_current!(|task| {
        if task.group().is_traced() {
            let question = Question {
                at: now(),
                cgroup: task.group().id(),
                tid: task.tid(),
                process: task.process(),
            };
            // It is only evidence, so a failure is no loss.
            let _ = ASKED.insert(socket, question, 0);
        }
    });
}

#[inline(never)]
fn answer(sock: Sock<false>) {
    // SAFETY: the map is preallocated, so the pointer outlives this copy.
    let Some(question) = ASKED
        .get_ptr(sock.0.address())
        .map(|asked| unsafe { *asked })
    else {
        return;
    };
    let _ = ASKED.remove(sock.0.address());
    if now().wrapping_sub(question.at) >= LONG_WAIT_NS {
        let mut upstream = sockets::record(kind::UPSTREAM, 0, false);
        (upstream.since, upstream.cgroup) = (question.at, question.cgroup);
        (upstream.tid, upstream.process) = (question.tid, question.process);
        sock.locate(&mut upstream, false);
        send(&upstream);
    }
}

#[inline(always)]
pub fn at_state(sock: Sock<true>, old: u32, new: u32) {
    if old == tcp::SYN_SENT {
        answer(Sock(sock.0.untyped()));
    } else if new == tcp::CLOSE {
        let _ = ASKED.remove(sock.0.address());
    }
}

/// `tcp_probe` fires for each segment that comes in, however throttled its reader is.
#[tracepoint]
pub fn segment(ctx: Arguments) -> i32 {
    if gate::is_open() && ASKED.get_ptr(ctx.arg::<u64>(0)).is_some() {
        let packet = Ptr::<false>::new(ctx.arg(1));
        let [words, flags]: [u8; 2] = packet.follow(layout!(packet_data)).read(HEADER_LEN_AT);
        let has_data = packet.read::<u32>(layout!(packet_len)) > u32::from(words >> 4) * 4;
        if has_data || flags & FIN_OR_RST != 0 {
            answer(Sock(Ptr::new(ctx.arg(0))));
        }
    }
    0
}

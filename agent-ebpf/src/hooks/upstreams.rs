//! What traced threads ask on their outgoing connections, such as to a database, and when the
//! answers come. Each question is sent at once, as it may never get one.

use aya_ebpf::{macros::map, maps::LruHashMap};

use crate::{
    abi::{Endpoint, MAX_FOLLOWED, QuestionRecord, kind, pod, tcp, turn, woken},
    common::{
        context, gate,
        hook::{Arguments, tracepoint},
        memory::{Ptr, layout},
        output::now,
        pods,
        sock::Sock,
        structs::with_current,
        turns,
    },
};

#[repr(C)]
#[derive(Clone, Copy)]
struct Asked {
    tid: u32,
    pod: u32,
    at: u64,
}

/// The last question on each socket that has had no answer since. The oldest give way.
#[map]
static ASKED: LruHashMap<u64, Asked> = LruHashMap::with_max_entries(MAX_FOLLOWED, 0);

/// Since when answers have been seen as they come in.
static mut ARMED_AT: u64 = u64::MAX;

/// One thread's writes within this time are one question.
const GAP_NS: u64 = 1_000_000;
/// The TCP header's byte of its length in words, which the flags follow.
const HEADER_LEN_AT: u32 = 12;
const FIN_OR_RST: u8 = 0x01 | 0x04;
const ECONNREFUSED: u32 = 111;

/// A record about the running task.
#[inline(always)]
pub fn record(kind: u32, subject: u64) -> QuestionRecord {
    let (cgroup, tid, process) =
        with_current!(|task| (task.group().id(), task.tid(), task.process()));
    QuestionRecord {
        kind,
        netns: 0,
        at: now(),
        subject,
        cgroup,
        tid,
        process,
        peer: Endpoint::NONE,
        client_port: 0,
        query_id: 0,
    }
}

/// A record of the packet that is being delivered, with its sender's cgroup if that is known.
#[inline(always)]
pub fn answer(subject: u64) -> QuestionRecord {
    let mut answer = record(kind::ANSWERED, subject);
    if context::of_wakeup() != woken::BY_LOCAL_PACKET {
        answer.cgroup = 0;
    }
    answer
}

#[inline(always)]
pub fn note_armed(is_armed: bool) {
    // SAFETY: an aligned word.
    unsafe { (&raw mut ARMED_AT).write_volatile(if is_armed { now() } else { u64::MAX }) };
}

#[inline(always)]
fn asked(key: u64) -> Option<Asked> {
    // SAFETY: the map is preallocated, so the pointer outlives this copy.
    ASKED.get_ptr(key).map(|asked| unsafe { *asked })
}

/// The pod that waits for an answer there.
#[inline(always)]
pub fn asker(key: u64) -> Option<u32> {
    asked(key).map(|asked| asked.pod)
}

#[inline(always)]
pub fn ask(key: u64, pod: u32, question: &QuestionRecord) {
    let (tid, at) = (question.tid, question.at);
    // A question whose answer could not be seen would seem to have none.
    if ASKED.insert(key, Asked { tid, pod, at }, 0).is_ok() {
        pods::send(pod, question);
    }
}

#[inline(never)]
fn ask_on(sock: Sock<false>, pod: u32) {
    let key = sock.0.address();
    let mut question = record(kind::ASKED, key);
    if asked(key)
        .is_some_and(|last| last.tid == question.tid && question.at.wrapping_sub(last.at) < GAP_NS)
    {
        return;
    }
    (question.peer, question.netns) = (sock.end(false), sock.netns());
    ask(key, pod, &question);
}

/// The running task connects a socket that is no probe's.
#[inline(always)]
pub fn at_connect(sock: Sock<true>) {
    let pod = pods::probed_now();
    if pod != pod::NOT_TRACED {
        ask_on(Sock(sock.0.untyped()), pod);
    }
}

/// The running task writes to a TCP socket that is no probe's.
#[inline(always)]
pub fn at_write(sock: Sock<false>) {
    let pod = pods::probed_now();
    if pod == pod::NOT_TRACED {
        return;
    }
    // A probe's own socket is no longer followed once it is reset.
    match (sock.state(), sock.is_accepted()) {
        (tcp::ESTABLISHED | tcp::CLOSE_WAIT, true) => turns::stream(turn::OTHER_REPLY),
        (tcp::ESTABLISHED, false) => ask_on(sock, pod),
        _ => {}
    }
}

/// The running task has read from such a socket. If a question is still open there, its answer came
/// before answers were seen, and nothing shows that it was waited for.
#[inline(always)]
pub fn at_read(key: u64) {
    if let Some(asked) = asked(key)
        // SAFETY: an aligned word.
        && asked.at < unsafe { (&raw const ARMED_AT).read_volatile() }
        && ASKED.remove(key).is_ok()
    {
        end(key, asked.pod, kind::WITHDRAWN);
    }
}

/// Any change of state but the first ends a question, and a refusal is an answer too.
#[inline(always)]
pub fn at_state(sock: Sock<true>, new: u32) {
    let key = sock.0.address();
    if let Some(pod) = asker(key)
        && ASKED.remove(key).is_ok()
    {
        let is_answer = matches!(new, tcp::ESTABLISHED | tcp::CLOSE_WAIT)
            || sock.0.read::<u32>(layout!(sock_error)) == ECONNREFUSED;
        end(
            key,
            pod,
            if is_answer {
                kind::ANSWERED
            } else {
                kind::ABANDONED
            },
        );
    }
}

/// For an end that the peer's kernel or our own makes, on whichever thread is running.
#[inline(never)]
fn end(key: u64, pod: u32, kind: u32) {
    pods::send(
        pod,
        &QuestionRecord {
            cgroup: 0,
            ..record(kind, key)
        },
    );
}

/// `tcp_probe` fires for each segment that comes in, however throttled its reader is.
#[tracepoint]
pub fn segment(ctx: Arguments) -> i32 {
    let key: u64 = ctx.arg(0);
    if gate::is_open()
        && let Some(pod) = asker(key)
    {
        let packet = Ptr::<false>::new(ctx.arg(1));
        let [words, flags]: [u8; 2] = packet.follow(layout!(packet_data)).read(HEADER_LEN_AT);
        let has_data = packet.read::<u32>(layout!(packet_len)) > u32::from(words >> 4) * 4;
        if (has_data || flags & FIN_OR_RST != 0) && ASKED.remove(key).is_ok() {
            if has_data {
                pods::send(pod, &answer(key));
            } else {
                end(key, pod, kind::ANSWERED);
            }
        }
    }
    0
}

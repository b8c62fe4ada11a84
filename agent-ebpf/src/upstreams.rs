//! What traced threads ask on their outgoing connections, such as to a database, and when the
//! answers come. Each question is sent at once, as it may never get one.

use aya_ebpf::{macros::map, maps::LruHashMap};

use crate::{
    abi::{Endpoint, MAX_FOLLOWED, QuestionRecord, kind, tcp, turn, woken},
    context, gate,
    hook::{Arguments, tracepoint},
    memory::{Ptr, layout},
    output::{now, send_sched},
    sockets::Sock,
    structs::with_current,
    turns,
};

/// (thread, time) of the last question on each socket that has had no answer since. The oldest
/// give way.
#[map]
static ASKED: LruHashMap<u64, [u64; 2]> = LruHashMap::with_max_entries(MAX_FOLLOWED, 0);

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
pub fn is_asked(key: u64) -> bool {
    ASKED.get_ptr(key).is_some()
}

#[inline(always)]
pub fn ask(key: u64, question: &QuestionRecord) {
    // A question whose answer could not be seen would seem to have none.
    if ASKED
        .insert(key, [question.tid.into(), question.at], 0)
        .is_ok()
    {
        send_sched(question);
    }
}

#[inline(never)]
fn ask_on(sock: Sock<false>) {
    let key = sock.0.address();
    let mut question = record(kind::ASKED, key);
    // SAFETY: the map is preallocated, so the pointer outlives this copy.
    if let Some([tid, at]) = ASKED.get_ptr(key).map(|last| unsafe { *last })
        && tid == question.tid.into()
        && question.at.wrapping_sub(at) < GAP_NS
    {
        return;
    }
    (question.peer, question.netns) = (sock.end(false), sock.netns());
    ask(key, &question);
}

/// The running task connects a socket that is no probe's.
#[inline(always)]
pub fn at_connect(sock: Sock<true>) {
    if with_current!(|task| task.group().is_traced()) {
        ask_on(Sock(sock.0.untyped()));
    }
}

/// The running task, which is traced, writes to a TCP socket that is no probe's.
#[inline(always)]
pub fn at_write(sock: Sock<false>) {
    // A probe's own socket is no longer followed once it is reset.
    match (sock.state(), sock.is_accepted()) {
        (tcp::ESTABLISHED | tcp::CLOSE_WAIT, true) => turns::stream(turn::OTHER_REPLY),
        (tcp::ESTABLISHED, false) => ask_on(sock),
        _ => {}
    }
}

/// Any change of state but the first ends a question, and a refusal is an answer too.
#[inline(always)]
pub fn at_state(sock: Sock<true>, new: u32) {
    let key = sock.0.address();
    if is_asked(key) && ASKED.remove(key).is_ok() {
        let is_answer = matches!(new, tcp::ESTABLISHED | tcp::CLOSE_WAIT)
            || sock.0.read::<u32>(layout!(sock_error)) == ECONNREFUSED;
        end(
            key,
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
fn end(key: u64, kind: u32) {
    send_sched(&QuestionRecord {
        cgroup: 0,
        ..record(kind, key)
    });
}

/// `tcp_probe` fires for each segment that comes in, however throttled its reader is.
#[tracepoint]
pub fn segment(ctx: Arguments) -> i32 {
    let key: u64 = ctx.arg(0);
    if gate::is_open() && is_asked(key) {
        let packet = Ptr::<false>::new(ctx.arg(1));
        let [words, flags]: [u8; 2] = packet.follow(layout!(packet_data)).read(HEADER_LEN_AT);
        let has_data = packet.read::<u32>(layout!(packet_len)) > u32::from(words >> 4) * 4;
        if (has_data || flags & FIN_OR_RST != 0) && ASKED.remove(key).is_ok() {
            if has_data {
                send_sched(&answer(key));
            } else {
                end(key, kind::ANSWERED);
            }
        }
    }
    0
}

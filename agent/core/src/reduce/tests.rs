//! Stories of kernel records. Times are in milliseconds after the prober's connect.

use bytemuck::Zeroable;
use bytes::Bytes;

use super::*;
use crate::{
    event::{Anchor, Ending, Probe, Split},
    record::abi::{ProcessRecord, SchedRecord, WindowRecord, flag, left, tcp, turn, woken},
    testing::{APP, START, split},
};

const HANDLER: u32 = 10;
const HELPER: u32 = 11;
const REQUEST: &[u8] = b"GET /healthz HTTP/1.1\r\nUser-Agent: kube-probe/1.34\r\n\r\n";
const REPLY: &[u8] = b"HTTP/1.1 200 OK\r\n\r\n";

#[derive(Default)]
pub(super) struct OnePod {
    pub listening: bool,
}

impl NodeFacts for OnePod {
    fn home(&self, cgroup: CgroupId) -> Option<CgroupId> {
        Some(cgroup)
    }
    fn is_in_a_pod(&mut self, _: CgroupId) -> bool {
        false
    }
    fn path(&mut self, cgroup: CgroupId) -> Option<String> {
        Some(format!("/{}", cgroup.0))
    }
    fn container(&self, cgroup: CgroupId) -> Option<(CgroupId, bool)> {
        Some((cgroup, true))
    }
    fn is_frozen(&self, _: CgroupId) -> bool {
        false
    }
    fn is_first_process(&mut self, _: CgroupId, _: Time) -> bool {
        false
    }
    fn waiting(&self, _: &Destination) -> Option<u32> {
        None
    }
    fn note_listener(&mut self, _: u32, _: SocketAddr, _: CgroupId) -> Option<Time> {
        self.listening = true;
        None
    }
    fn owner(&self, _: &Destination) -> Option<CgroupId> {
        self.listening.then_some(APP)
    }
    fn might_own(&self, _: &Destination) -> bool {
        true
    }
    fn overflows(&mut self, _: &Destination, _: Span) -> Option<Overflows> {
        None
    }
}

struct Trace(Reducer);

fn at(ms: u64) -> u64 {
    START.plus(ms * MS).0
}

impl Trace {
    fn connect() -> Self {
        Self(Reducer::new(START, Vec::new())).prober(0, kind::CONNECT, 0, b"")
    }

    /// A probe whose request has reached the server's socket.
    fn request() -> Self {
        let connected = Self::connect().prober(0, kind::STATE, tcp::ESTABLISHED, b"");
        connected
            .server(0, 0, kind::STATE, tcp::ESTABLISHED, b"")
            .prober(0, kind::WRITE, 0, REQUEST)
    }

    fn socket(mut self, record: SocketRecord, head: &'static [u8]) -> Self {
        self.0.push(Record::Socket(
            SocketRecord {
                probe: 1,
                len: head.len() as u64,
                ..record
            },
            Bytes::from_static(head),
        ));
        self
    }

    fn prober(self, ms: u64, kind: u32, state: u32, head: &'static [u8]) -> Self {
        self.socket(
            SocketRecord {
                kind,
                at: at(ms),
                state,
                ..Zeroable::zeroed()
            },
            head,
        )
    }

    fn server(self, ms: u64, tid: u32, kind: u32, state: u32, head: &'static [u8]) -> Self {
        let record = SocketRecord {
            kind,
            flags: flag::SERVER | flag::TRACED,
            at: at(ms),
            cgroup: APP.0,
            tid,
            state,
            ..Zeroable::zeroed()
        };
        self.socket(record, head)
    }

    fn reads(self, ms: u64, tid: u32) -> Self {
        self.server(ms, tid, kind::READ, 0, b"")
    }

    fn gives_up(self) -> Self {
        self.prober(1000, kind::STATE, tcp::CLOSE, b"")
    }

    fn replies(self, ms: u64, tid: u32) -> Self {
        self.server(ms, tid, kind::WRITE, 0, REPLY)
    }

    fn step(mut self, ms: u64, tid: u32, kind: u32, detail: u32, waker: u32) -> Self {
        let other_cgroup = if waker == 0 { 0 } else { APP.0 };
        let step = SchedRecord {
            kind,
            at: at(ms),
            cgroup: APP.0,
            other_cgroup,
            tid,
            other_tid: waker,
            detail,
            ..Zeroable::zeroed()
        };
        self.0.push(Record::Sched(step));
        self
    }

    fn exec(mut self, ms: u64, kind: u32, born_ms: u64, cpu_ms: u32) -> Self {
        let record = ProcessRecord {
            kind,
            process: HANDLER,
            at: at(ms),
            entry: 1,
            cgroup: APP.0,
            started: at(born_ms),
            copied: cpu_ms * 1000,
            ..Zeroable::zeroed()
        };
        (self.0).push(Record::Process(record, Bytes::new(), Bytes::new()));
        self
    }

    fn off(self, ms: u64, tid: u32, how: u32) -> Self {
        self.step(ms, tid, kind::SWITCH_OUT, how, 0)
    }

    fn on(self, ms: u64, tid: u32) -> Self {
        self.step(ms, tid, kind::SWITCH_IN, 0, 0)
    }

    fn woken(self, ms: u64, tid: u32, how: u32, by: u32) -> Self {
        self.step(ms, tid, kind::WAKING, how, by)
    }

    fn throttled(mut self, cpu: u32, from: u64, to: u64) -> Self {
        let window = WindowRecord {
            kind: kind::WINDOW_CLOSED,
            cpu,
            cgroup: APP.0,
            start: at(from),
            len: (to - from) * MS,
            total: at(to),
        };
        self.0.push(Record::Window(window));
        self
    }

    fn settle(&mut self, ms: u64, node: &mut OnePod) -> Vec<Probe> {
        self.0.push(Record::Sync(Time(at(ms))));
        let probes = self
            .0
            .settle(node, None)
            .into_iter()
            .filter_map(|event| match event {
                Event::Probe(probe) => Some(*probe),
                _ => None,
            });
        probes.collect()
    }

    fn probe(mut self) -> Probe {
        self.settle(20_000, &mut OnePod { listening: true })
            .remove(0)
    }

    fn time(self) -> Split {
        self.probe().critical_path.time
    }
}

#[test]
fn runnable_time_is_throttled_only_where_a_window_held_that_cpu() {
    let trace = Trace::request()
        .reads(0, HANDLER)
        .off(10, HANDLER, left::RUNNABLE)
        .gives_up();
    let trace = trace
        .throttled(0, 10, 1100)
        .throttled(1, 0, 1200)
        .on(1150, HANDLER)
        .replies(1200, HANDLER);
    assert_eq!(trace.time(), split(1090, 50, 60, 0));
}

#[test]
fn an_execs_cpu_time_includes_a_turn_whose_start_was_not_seen() {
    let probe = Trace(Reducer::new(START, Vec::new()))
        .exec(0, kind::ENTER, 0, 0)
        .exec(1, kind::EXEC, 0, 0)
        .off(40, HANDLER, left::RUNNABLE)
        .off(200, HANDLER, left::RUNNABLE)
        .on(205, HANDLER)
        .exec(210, kind::EXIT, 0, 195)
        .probe();
    assert_eq!(probe.critical_path.time.unknown_ns, 160 * MS);
    assert_eq!(probe.exec.map(|it| it.cpu_ns), Some(195 * MS));
}

#[test]
fn an_execs_cpu_time_leaves_out_its_life_before_it_entered() {
    let probe = Trace(Reducer::new(START, Vec::new()))
        .exec(5000, kind::ENTER, 0, 0)
        .off(5040, HANDLER, left::RUNNABLE)
        .on(5090, HANDLER)
        .exec(5100, kind::EXIT, 0, 4050)
        .probe();
    assert_eq!(probe.exec.map(|it| it.cpu_ns), Some(50 * MS));
}

#[test]
fn the_hooks_stay_armed_between_a_late_reply_and_its_verdict() {
    let mut node = OnePod { listening: true };
    let asked = Trace::request().reads(0, HANDLER);
    let mut trace = asked.gives_up().replies(1500, HANDLER);
    assert!(trace.0.need(Time(at(1501)), &node).is_armed);
    assert_eq!(trace.settle(2000, &mut node).len(), 1);
    assert!(trace.0.need(Time(at(2001)), &node).is_armed);
    assert!(!trace.0.need(Time(at(20_000)), &node).is_armed);
}

#[test]
fn a_sleep_ended_by_a_timer_is_blocked_however_throttled_the_pod() {
    let trace = Trace::request()
        .reads(0, HANDLER)
        .off(0, HANDLER, left::ASLEEP)
        .gives_up()
        .throttled(0, 10, 1380);
    let trace = trace
        .woken(1300, HANDLER, woken::BY_TIMER, 0)
        .on(1380, HANDLER)
        .replies(1380, HANDLER);
    assert_eq!(trace.time(), split(80, 0, 0, 1300));
}

#[test]
fn a_waker_is_visited_for_the_span_of_that_sleep_only() {
    let trace = Trace::request()
        .reads(0, HANDLER)
        .off(0, HELPER, left::RUNNABLE)
        .throttled(0, 0, 1200);
    let trace = trace
        .off(0, HANDLER, left::ASLEEP)
        .woken(900, HANDLER, woken::BY_TIMER, 0)
        .on(900, HANDLER);
    let trace = trace
        .off(900, HANDLER, left::ASLEEP)
        .gives_up()
        .on(1200, HELPER);
    let trace = trace
        .woken(1210, HANDLER, woken::BY_TASK, HELPER)
        .on(1210, HANDLER)
        .replies(1210, HANDLER);
    assert_eq!(trace.time(), split(300, 0, 10, 900));
}

#[test]
fn a_new_thread_inherits_its_parents_wait() {
    let trace = Trace::request()
        .gives_up()
        .throttled(0, 0, 1100)
        .on(1100, HELPER);
    let trace = trace
        .step(1105, HANDLER, kind::BORN, woken::BY_TASK, HELPER)
        .on(1107, HANDLER);
    assert_eq!(
        trace.reads(1107, HANDLER).replies(1110, HANDLER).time(),
        split(1100, 2, 8, 0)
    );
}

#[test]
fn a_lost_wake_up_leaves_its_time_unknown() {
    let trace = Trace::request()
        .reads(0, HANDLER)
        .off(0, HANDLER, left::ASLEEP)
        .gives_up();
    assert_eq!(
        trace
            .on(1300, HANDLER)
            .replies(1300, HANDLER)
            .time()
            .unknown_ns,
        1300 * MS
    );
}

#[test]
fn the_kernel_dates_an_unseen_wake_up_but_only_a_plain_sleep_is_known_without_it() {
    use crate::record::abi::{WAIT_UNIT_NS, call};
    let time = |call| {
        Trace::request()
            .reads(0, HANDLER)
            .step(0, HANDLER, kind::SWITCH_OUT, left::ASLEEP, call)
            .gives_up()
            .step(1300, HANDLER, kind::SWITCH_IN, 100, 0)
            .replies(1300, HANDLER)
            .time()
    };
    let (slept, queued_ns) = (time(call::SLEEP), 100 * WAIT_UNIT_NS);
    assert_eq!(
        (slept.blocked_ns, slept.queued_ns),
        (1300 * MS - queued_ns, queued_ns)
    );
    assert_eq!(time(call::FUTEX).unknown_ns, 1300 * MS - queued_ns);
}

#[test]
fn an_event_loop_is_trusted_only_if_it_had_nothing_else_in_hand() {
    let shared = |trace: Trace, goes_round| {
        let trace = trace
            .step(2, HANDLER, kind::LOOP_TURN, turn::EPOLL, 0)
            .reads(5, HANDLER);
        let trace = match goes_round {
            true => trace.step(9, HANDLER, kind::LOOP_TURN, turn::EPOLL, 0),
            false => trace,
        };
        let parts = trace.gives_up().replies(1300, HANDLER).probe().parts();
        Split::of(&parts, |part| part.work == crate::event::Work::Shared)
    };
    let idle = Trace::request()
        .woken(1, HANDLER, woken::BY_LOCAL_PACKET, 0)
        .on(1, HANDLER);
    assert_eq!(shared(idle, true), Split::default());
    for goes_round in [false, true] {
        assert_eq!(shared(Trace::request(), goes_round), split(0, 0, 1295, 0));
    }
}

#[test]
fn with_no_reply_the_work_is_followed_to_the_worker_that_took_it() {
    let trace = Trace::request()
        .reads(0, HANDLER)
        .woken(1, HELPER, woken::BY_TASK, HANDLER);
    let trace = trace
        .off(1, HANDLER, left::ASLEEP)
        .throttled(0, 1, 20_000)
        .gives_up();
    assert_eq!(trace.time(), split(10_999, 0, 1, 0));
}

#[test]
fn a_handler_woken_by_the_probers_close_is_marked() {
    let trace = Trace::request()
        .reads(0, HANDLER)
        .off(0, HANDLER, left::ASLEEP)
        .gives_up();
    let trace = trace
        .woken(1000, HANDLER, woken::BY_LOCAL_PACKET, 0)
        .on(1001, HANDLER)
        .replies(1001, HANDLER);
    assert!(trace.probe().critical_path.interrupted);
}

#[test]
fn with_no_reply_the_reader_is_followed_for_ten_seconds() {
    let mut trace = Trace::request()
        .reads(0, HANDLER)
        .off(0, HANDLER, left::ASLEEP)
        .gives_up();
    assert_eq!(trace.settle(10_900, &mut OnePod::default()), []);
    let critical_path = trace.probe().critical_path;
    assert_eq!(
        (critical_path.anchor, critical_path.time),
        (Anchor::Reader, split(0, 0, 0, 11_000))
    );
}

#[test]
fn headers_in_time_and_a_late_body_are_a_timeout() {
    let trace = Trace::request()
        .reads(0, HANDLER)
        .replies(5, HANDLER)
        .prober(5, kind::READ, 0, b"")
        .gives_up();
    let probe = trace.server(1400, HANDLER, kind::WRITE, 0, b"body").probe();
    assert_eq!(
        (probe.ending, probe.reply_ns),
        (Ending::GaveUp, Some(1400 * MS))
    );
}

#[test]
fn a_refused_probe_is_the_targets_once_it_opens_that_port() {
    let refusal = SocketRecord {
        kind: kind::STATE,
        at: at(0),
        state: tcp::CLOSE,
        error: 111,
        ..Zeroable::zeroed()
    };
    let (mut trace, mut node) = (Trace::connect().socket(refusal, b""), OnePod::default());
    assert_eq!(
        (trace.settle(100, &mut node), trace.0.ignored().unowned),
        (vec![], 1)
    );
    let mut trace = trace.server(30_000, HANDLER, kind::LISTEN, 0, b"");
    assert_eq!(trace.settle(30_100, &mut node)[0].ending, Ending::Refused);
    assert_eq!(trace.0.ignored().unowned, 0);
}

#[test]
fn a_loss_taints_only_the_probes_of_its_time() {
    let lossy = |from, to| {
        let mut trace = Trace::request()
            .reads(0, HANDLER)
            .gives_up()
            .replies(1300, HANDLER);
        trace.0.note_losses(Time(at(from)), 0, &[]);
        trace.0.note_losses(Time(at(to)), 5, &[]);
        trace.probe().lossy
    };
    assert_eq!((lossy(1200, 1300), lossy(1400, 1500)), (true, false));
}

/// A TLS client that has sent its request, and has read nothing since the handshake.
#[test]
fn the_time_of_lost_records_is_unknown_and_not_running() {
    let mut trace = Trace::request()
        .reads(0, HANDLER)
        .gives_up()
        .replies(1940, HANDLER);
    trace.0.note_losses(Time(at(50)), 0, &[]);
    trace.0.note_losses(Time(at(1900)), 7, &[]);
    let time = trace.time();
    assert_eq!((time.unknown_ns, time.running_ns), (1940 * MS, 0));
}

fn tls_request() -> Trace {
    const RECORD: &[u8] = b"\x16\x03\x01 and enough bytes to be more than an alert";
    Trace::connect()
        .prober(0, kind::STATE, tcp::ESTABLISHED, b"")
        .server(0, 0, kind::STATE, tcp::ESTABLISHED, b"")
        .prober(9, kind::WRITE, 0, RECORD)
        .reads(11, HANDLER)
        .server(48, HANDLER, kind::WRITE, 0, RECORD)
        .prober(49, kind::READ, 0, b"")
        .prober(50, kind::WRITE, 0, RECORD)
        .prober(51, kind::WRITE, 0, RECORD)
}

/// The prober says `goodbye`, and the server closes before the prober itself can.
fn ending_after_goodbye(trace: Trace, ms: u64, goodbye: &'static [u8]) -> Ending {
    let trace = trace
        .prober(ms, kind::WRITE, 0, goodbye)
        .prober(ms + 3, kind::STATE, tcp::CLOSE_WAIT, b"")
        .prober(ms + 5, kind::STATE, tcp::CLOSE, b"");
    trace.probe().ending
}

const TLS_ALERT: &[u8] = b"\x17\x03\x03\x00\x13nineteen bytes here";

#[test]
fn a_close_in_answer_to_a_tls_goodbye_is_no_reply() {
    let ending = ending_after_goodbye(tls_request(), 1000, TLS_ALERT);
    assert_eq!(ending, Ending::GaveUp);
}

#[test]
fn a_slow_tls_reply_before_the_goodbye_is_an_answer() {
    let answered = tls_request()
        .server(1499, HANDLER, kind::WRITE, 0, &[0x17; 64])
        .prober(1500, kind::READ, 0, b"");
    let ending = ending_after_goodbye(answered, 1501, TLS_ALERT);
    assert_eq!(ending, Ending::Answered);
}

#[test]
fn a_close_in_answer_to_a_grpc_goodbye_is_no_reset() {
    const SETTINGS: &[u8] = b"\0\0\0\x04\0\0\0\0\0";
    const GO_AWAY: &[u8] = b"\0\0\x08\x07\0\0\0\0\0\0\0\0\0\0\0\0\0";
    let asked = Trace::connect()
        .prober(0, kind::STATE, tcp::ESTABLISHED, b"")
        .server(0, 0, kind::STATE, tcp::ESTABLISHED, b"")
        .prober(1, kind::WRITE, 0, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        .reads(2, HANDLER)
        .server(3, HANDLER, kind::WRITE, 0, SETTINGS)
        .prober(4, kind::READ, 0, b"");
    assert_eq!(ending_after_goodbye(asked, 1000, GO_AWAY), Ending::GaveUp);
}

#[test]
fn a_prober_that_sends_nothing_passes_only_if_it_closes_at_once() {
    let closed_after = |ms| {
        let connected = Trace::connect().prober(27, kind::STATE, tcp::ESTABLISHED, b"");
        let closed = connected.prober(ms, kind::STATE, tcp::CLOSE, b"");
        closed.probe().ending
    };
    assert_eq!(
        [28, 882].map(closed_after),
        [Ending::Connected, Ending::Open]
    );
}

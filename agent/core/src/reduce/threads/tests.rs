//! Stories of what one thread waits for. Times are in milliseconds.

use bytemuck::Zeroable;
use bytes::Bytes;

use super::*;
use crate::{
    record::{
        Record,
        abi::{Endpoint, QuestionRecord, Side, SleepRecord, SwitchRecord},
    },
    reduce::{Reducer, tests::OnePod, upstreams::Upstream},
    testing::{APP, START},
    units::MS,
};

const PROCESS: u32 = 9;
const HANDLER: u32 = 10;
const OTHER: u32 = 11;
const DATABASE: &str = "10.0.3.7:5432";
const RESOLVER: &str = "10.96.0.10:53";
const END: u64 = 3000;

fn at(ms: u64) -> Time {
    START.plus(ms * MS)
}

fn endpoint(address: &str) -> Endpoint {
    let address: std::net::SocketAddrV4 = address.parse().unwrap();
    Endpoint {
        address: address.ip().to_ipv6_mapped().octets(),
        port: address.port().into(),
    }
}

fn question(ms: u64, kind: u32, subject: u64) -> QuestionRecord {
    QuestionRecord {
        kind,
        at: at(ms).0,
        subject,
        ..Zeroable::zeroed()
    }
}

fn asked(ms: u64, tid: u32, subject: u64, peer: &str) -> QuestionRecord {
    QuestionRecord {
        cgroup: APP.0,
        tid,
        process: PROCESS,
        peer: endpoint(peer),
        ..question(ms, kind::ASKED, subject)
    }
}

struct Story(Reducer);

impl Story {
    fn new() -> Self {
        Self(Reducer::new(START, Vec::new()))
    }

    fn then(mut self, record: Record) -> Self {
        self.0.push(record);
        self
    }

    fn step(self, ms: u64, kind: u32, detail: u32) -> Self {
        self.then(Record::Sched(SchedRecord {
            kind,
            at: at(ms).0,
            cgroup: APP.0,
            tid: HANDLER,
            process: PROCESS,
            detail,
            ..Zeroable::zeroed()
        }))
    }

    fn switch(ms: u64, tid: u32, how: u32, call: u32) -> SwitchRecord {
        SwitchRecord {
            at: at(ms).0,
            prev: Side {
                cgroup: APP.0,
                tid,
                process: PROCESS,
            },
            left: how as u16,
            call: call as u16,
            ..Zeroable::zeroed()
        }
    }

    fn leaves(self, ms: u64, how: u32, call: u32) -> Self {
        self.then(Record::Switch(Self::switch(ms, HANDLER, how, call)))
    }

    fn sleeps(self, ms: u64, call: u32) -> Self {
        self.leaves(ms, left::ASLEEP, call)
    }

    fn awaits(self, ms: u64, call: u32, until: u64, peer: Endpoint) -> Self {
        let switch = Self::switch(ms, HANDLER, left::ASLEEP, call);
        self.then(Record::Sleep(SleepRecord {
            switch,
            until,
            peer,
            _pad: 0,
        }))
    }

    fn wakes(self, ms: u64, how: u32) -> Self {
        self.step(ms, kind::WAKING, how)
            .step(ms, kind::SWITCH_IN, 0)
    }

    fn asks(self, ms: u64, socket: u64) -> Self {
        self.then(Record::Question(asked(ms, HANDLER, socket, DATABASE)))
    }

    fn ends(self, ms: u64, kind: u32, socket: u64) -> Self {
        self.then(Record::Question(question(ms, kind, socket)))
    }

    fn looks_up(self, ms: u64, tid: u32, name: u64, (client_port, query_id): (u16, u16)) -> Self {
        let query = asked(ms, tid, name, RESOLVER);
        self.then(Record::Question(QuestionRecord {
            client_port,
            query_id,
            ..query
        }))
    }

    fn resolved(self, ms: u64, (client_port, query_id): (u16, u16)) -> Self {
        let answer = question(ms, kind::ANSWERED, 0);
        self.then(Record::Question(QuestionRecord {
            client_port,
            query_id,
            ..answer
        }))
    }

    fn history(&self) -> Vec<(Span, Activity)> {
        self.0.threads.history(Tid(HANDLER), START.to(at(END)))
    }

    fn all_sleeps(&self) -> Vec<(u64, Sleep)> {
        let asleep = |(span, doing): (Span, _)| match doing {
            Activity::Asleep(sleep) => Some((span.len_ns() / MS, sleep)),
            _ => None,
        };
        self.history().into_iter().filter_map(asleep).collect()
    }

    fn waits(&self) -> Vec<(u64, Option<Wait>)> {
        let sleeps = self.all_sleeps().into_iter();
        sleeps.map(|(ms, sleep)| (ms, sleep.wait)).collect()
    }

    fn sleep(&self) -> Sleep {
        self.all_sleeps()[0].1
    }

    fn upstreams(mut self, now: u64, node: &mut OnePod) -> Vec<Upstream> {
        self.0.upstreams.settle(at(now), node);
        let all = self
            .0
            .upstreams
            .asked_within(Tid(PROCESS), START.to(at(END)), at(now));
        all.collect()
    }

    /// (start, end, whether it was answered) of each wait for an upstream.
    fn questions(self, now: u64) -> Vec<(u64, u64, bool)> {
        let ms = |time: Time| time.since(START) / MS;
        let all = self.upstreams(now, &mut OnePod::default()).into_iter();
        all.map(|it| (ms(it.wait.start), ms(it.wait.end), it.answered))
            .collect()
    }
}

#[test]
fn a_wait_has_its_name_before_it_ends_and_whatever_ends_it() {
    for (how, call, wait) in [
        (left::ASLEEP, call::PIPE, Wait::Pipe),
        (left::ASLEEP, call::LOG, Wait::Pipe),
        (left::ASLEEP, call::FROZEN, Wait::Frozen),
        (left::UNINTERRUPTIBLE, call::FROZEN, Wait::Frozen),
        (left::UNINTERRUPTIBLE, call::DISK, Wait::Disk),
        (left::UNINTERRUPTIBLE, call::MEMORY, Wait::Memory),
        (left::UNINTERRUPTIBLE, call::RECLAIM, Wait::Memory),
        (left::UNINTERRUPTIBLE, call::OTHER, Wait::Other),
    ] {
        let asleep = || Story::new().leaves(0, how, call);
        assert_eq!(asleep().waits(), [(END, Some(wait))]);
        assert_eq!(asleep().sleep().on_log, call == call::LOG);
        for by in [woken::BY_TASK, woken::BY_TIMER, woken::BY_PACKET] {
            assert_eq!(asleep().wakes(900, by).waits(), [(900, Some(wait))]);
        }
    }
}

#[test]
fn an_unfinished_wait_for_another_process_has_no_name() {
    let sleep = Story::new().sleeps(0, call::UNIX).sleep();
    assert_eq!((sleep.wait, sleep.on_unix_socket), (None, true));
    let sleep = Story::new().sleeps(0, call::POLL).sleep();
    assert_eq!((sleep.wait, sleep.on_unix_socket), (None, false));
}

#[test]
fn a_plain_sleep_keeps_its_expiry_when_a_kill_ends_it() {
    let story = Story::new().awaits(0, call::SLEEP, at(2000).0, Endpoint::NONE);
    let story = story.wakes(700, woken::BY_TASK).sleeps(701, call::SLEEP);
    let untils = story
        .all_sleeps()
        .into_iter()
        .map(|(_, it)| (it.wait, it.until));
    let timer = Some(Wait::Timer);
    assert_eq!(
        Vec::from_iter(untils),
        [(timer, Some(at(2000))), (timer, None)]
    );
}

#[test]
fn a_blocking_read_names_its_peer_even_if_it_times_out() {
    let reading = || Story::new().awaits(0, call::UPSTREAM, 0, endpoint(DATABASE));
    for sleep in [
        reading().sleep(),
        reading().wakes(900, woken::BY_TIMER).sleep(),
    ] {
        assert_eq!(
            (sleep.wait, sleep.peer),
            (Some(Wait::Socket), DATABASE.parse().ok())
        );
    }
}

#[test]
fn a_lost_query_is_one_wait_for_dns_until_it_is_sent_again_and_answered() {
    let story = Story::new()
        .looks_up(0, HANDLER, 7, (4000, 1))
        .sleeps(0, call::DATAGRAM)
        .wakes(2000, woken::BY_TIMER)
        .looks_up(2000, HANDLER, 7, (4001, 2))
        .resolved(2001, (4001, 2))
        .sleeps(2002, call::POLL)
        .wakes(2502, woken::BY_TIMER);
    assert_eq!(
        story.waits(),
        [(2000, Some(Wait::Dns)), (500, Some(Wait::Timer))]
    );
    assert_eq!(story.sleep().peer, RESOLVER.parse().ok());
    let expected = Upstream {
        wait: at(0).to(at(2001)),
        process: Tid(PROCESS),
        thread: Tid(HANDLER),
        peer: RESOLVER.parse().unwrap(),
        server: None,
        answered: true,
        dns: true,
    };
    assert_eq!(story.upstreams(END, &mut OnePod::default()), [expected]);
}

#[test]
fn of_two_queries_from_one_port_the_lost_one_is_waited_for_until_the_resolver_would_give_up() {
    let story = || {
        let both = Story::new().looks_up(0, HANDLER, 7, (4000, 1));
        let both = both.looks_up(0, HANDLER, 8, (4000, 2));
        both.resolved(1, (4000, 1)).sleeps(1, call::DATAGRAM)
    };
    assert_eq!(story().sleep().wait, Some(Wait::Dns));
    assert_eq!(story().questions(END), [(0, END, false)]);
    assert_eq!(story().questions(11_000), [(0, 6000, false)]);
}

#[test]
fn an_event_loop_waits_for_its_processs_query_unless_another_thread_does() {
    let sent = || Story::new().looks_up(0, OTHER, 7, (4000, 1));
    assert_eq!(sent().sleeps(1, call::POLL).sleep().wait, Some(Wait::Dns));
    assert_eq!(
        sent().sleeps(1, call::SLEEP).sleep().wait,
        Some(Wait::Timer)
    );
    assert_eq!(sent().sleeps(1, call::DATAGRAM).sleep().wait, None);
    let blocks = Story::switch(0, OTHER, left::ASLEEP, call::DATAGRAM);
    let story = sent().then(Record::Switch(blocks)).sleeps(1, call::POLL);
    assert_eq!(story.sleep().wait, None);
}

#[test]
fn a_question_lasts_until_its_answer_its_close_or_now() {
    let story = Story::new().asks(0, 1).asks(1, 2).asks(2, 3).asks(3, 4);
    let story = story
        .ends(10, kind::ANSWERED, 4)
        .ends(900, kind::ANSWERED, 1);
    assert_eq!(
        story.ends(1000, kind::ABANDONED, 2).questions(END),
        [(0, 900, true), (1, 1000, false), (2, END, false)]
    );
}

#[test]
fn a_later_question_on_a_shared_connection_does_not_end_an_earlier_one() {
    let story = Story::new().asks(0, 1).asks(500, 1).asks(990, 1);
    assert_eq!(
        story.ends(1000, kind::ANSWERED, 1).questions(END),
        [(0, 1000, true), (500, 1000, true)]
    );
}

#[test]
fn a_peer_is_in_the_pod_if_it_listens_there_or_answers_from_there() {
    let from_traced = |sender: Option<CgroupId>, listening| {
        let mut story = Story::new().asks(0, 1);
        if let Some(CgroupId(cgroup)) = sender {
            let answer = question(900, kind::ANSWERED, 1);
            story = story.then(Record::Question(QuestionRecord { cgroup, ..answer }));
        }
        story.upstreams(END, &mut OnePod { listening })[0]
            .server
            .is_some()
    };
    assert!(from_traced(None, true) && from_traced(Some(APP), false));
    assert!(!from_traced(None, false) && !from_traced(Some(CgroupId(APP.0 + 1)), false));
}

#[test]
fn cpu_time_in_reclaim_is_a_wait_for_memory_and_time_off_the_cpu_is_not() {
    let story = Story::new()
        .step(100, kind::RECLAIM, 1)
        .leaves(300, left::RUNNABLE, call::RECLAIM)
        .step(900, kind::SWITCH_IN, 0)
        .step(950, kind::RECLAIM, 0);
    let memory = Some(Wait::Memory);
    assert_eq!(story.waits(), [(200, memory), (50, memory)]);
    let total: u64 = story.history().iter().map(|(span, _)| span.len_ns()).sum();
    assert_eq!(total, END * MS);
}

#[test]
fn a_reclaim_whose_end_was_lost_does_not_swallow_the_work_after_it() {
    let story = Story::new().step(100, kind::RECLAIM, 1);
    let story = story.leaves(300, left::RUNNABLE, call::OTHER);
    assert_eq!(story.step(900, kind::SWITCH_IN, 0).waits(), []);
}

#[test]
fn a_sleep_that_a_freezer_took_over_is_known_by_the_thaw_or_by_the_cgroups_state() {
    let frozen = Some(Wait::Frozen);
    assert_eq!(
        Story::new().wakes(900, woken::BY_THAW).waits(),
        [(900, frozen)]
    );
    let mut story = Story::new()
        .sleeps(0, call::SLEEP)
        .wakes(100, woken::BY_TIMER)
        .sleeps(100, call::FUTEX);
    story.0.threads.note_frozen(APP, at(500));
    assert_eq!(
        story.waits(),
        [(100, Some(Wait::Timer)), (END - 100, frozen)]
    );
}

#[test]
fn another_probes_reply_is_a_turn_and_a_probes_own_is_not() {
    let mut story = Story::new();
    for (ms, kind, probe) in [
        (0, kind::READ, 1),
        (1, kind::READ, 2),
        (2, kind::WRITE, 2),
        (3, kind::WRITE, 1),
    ] {
        let record = SocketRecord {
            kind,
            probe,
            at: at(ms).0,
            tid: HANDLER,
            flags: flag::SERVER | flag::TRACED,
            ..Zeroable::zeroed()
        };
        story = story.then(Record::Socket(record, Bytes::new()));
    }
    let (reader, span) = (Tid(HANDLER), START.to(at(END)));
    let turns = story.0.threads.turns(reader, span, (reader, at(0)));
    assert_eq!(
        Vec::from_iter(turns.map(|it| it.how)),
        [turn::OTHER_READ, turn::OTHER_REPLY]
    );
}

#[test]
fn what_was_awaited_is_forgotten_with_its_step() {
    let mut story = Story::new().awaits(0, call::SLEEP, at(2000).0, Endpoint::NONE);
    story.0.threads.forget_before(at(1));
    assert_eq!(story.0.steps_held(), 0);
}

fn muted_after(threads: &mut Threads, pod: u32, steps: usize) -> Vec<u64> {
    let record = SchedRecord {
        kind: kind::SWITCH_IN,
        cgroup: pod.into(),
        tid: pod,
        ..Zeroable::zeroed()
    };
    assert!((0..steps).all(|_| threads.push(&record)));
    Vec::from_iter(threads.over_budget(Some).into_iter().map(|home| home.0))
}

#[test]
fn a_flood_mutes_its_own_pod_and_not_a_busy_neighbour() {
    let threads = &mut Threads::default();
    assert_eq!(muted_after(threads, 1, 200_000), [0; 0]);
    assert_eq!(muted_after(threads, 2, 100_000), [0; 0]);
    assert_eq!(muted_after(threads, 3, CROWDED_STEPS - 200_000), [3]);
    // The two no longer fit in the reserve, and the larger gives way.
    assert_eq!(muted_after(threads, 2, 150_000), [2, 3]);
}

#[test]
fn a_flood_mutes_no_quiet_pod_of_a_full_node() {
    let threads = &mut Threads::default();
    for pod in 1..250 {
        assert_eq!(muted_after(threads, pod, 5000), [0; 0]);
    }
    assert_eq!(muted_after(threads, 250, CROWDED_STEPS - 1_000_000), [250]);
}

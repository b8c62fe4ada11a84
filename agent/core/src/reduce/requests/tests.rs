//! Stories of connections to one server. Times are in milliseconds after the start of the trace.

use std::net::Ipv4Addr;

use bytemuck::Zeroable;

use super::*;
use crate::{
    record::abi::{self, Endpoint},
    reduce::tests::OnePod,
    testing::{APP, START},
};

const PORT: u16 = 8080;
const REQUEST: u32 = 120;
const OK: &[u8] = b"HTTP/1.1 200 OK\r\n";
const SETTINGS: &[u8] = &[0, 0, 6, 4, 0, 0, 0, 0, 0, 0, 5, 0, 0, 64, 0];
const SERVER_HELLO: &[u8] = &[0x16, 3, 3, 0, 122, 2];
/// Under TLS 1.3: what the client sends, and the server's records.
const FINISHED: u32 = 80;
const GOODBYE: u32 = 24;
const TICKET: u16 = 250;
const REPLY: u16 = 180;

fn at(ms: u64) -> Time {
    START.plus(ms * MS)
}

struct Story {
    sample: Sample,
    node: OnePod,
    /// What the next step has in common with the last.
    step: StepRecord,
    has_written: bool,
}

#[derive(Debug, Default, PartialEq)]
struct Found {
    /// The start and the length of each.
    answered: Vec<(u64, u64)>,
    unanswered: Vec<(u64, u64)>,
    untimed: u64,
    multiplexed: u64,
}

fn answered(requests: &[(u64, u64)]) -> Found {
    Found {
        answered: requests.to_vec(),
        ..Found::default()
    }
}

fn unanswered(start: u64, len: u64) -> Found {
    Found {
        unanswered: vec![(start, len)],
        ..Found::default()
    }
}

fn multiplexed() -> Found {
    Found {
        multiplexed: 1,
        ..Found::default()
    }
}

impl Story {
    fn new() -> Self {
        let end = Endpoint {
            address: Ipv4Addr::LOCALHOST.to_ipv6_mapped().octets(),
            port: PORT.into(),
        };
        Self {
            sample: Sample::new(START),
            node: OnePod { listening: true },
            step: StepRecord {
                server: abi::Server { netns: 1, end },
                cgroup: APP.0,
                one_in: 1,
                ..Zeroable::zeroed()
            },
            has_written: true,
        }
    }

    /// A handshake of TLS 1.3 that ends at 2 ms.
    fn shake_hands(self) -> Self {
        let greeted = self.arrives(0, 517).writes(1, SERVER_HELLO);
        greeted.arrives(2, FINISHED)
    }

    fn with(mut self, change: impl FnOnce(&mut StepRecord)) -> Self {
        change(&mut self.step);
        self
    }

    /// The kernel gives the same socket to a later connection.
    fn reconnects(self) -> Self {
        self.with(|step| (step.since, step.turn) = (step.since + 1, 0))
    }

    fn push(mut self, ms: u64, kind: u32) -> Self {
        (self.step.at, self.step.kind) = (at(ms).0, kind);
        assert!(self.sample.push(&self.step));
        self
    }

    fn arrives(mut self, ms: u64, len: u32) -> Self {
        self.step.turn += u32::from(std::mem::take(&mut self.has_written));
        self.step.len = len;
        self.push(ms, kind::STEP_ARRIVED)
    }

    fn sends(mut self, ms: u64, start: &[u8], len: u32) -> Self {
        self.step.head = std::array::from_fn(|index| *start.get(index).unwrap_or(&0));
        (self.step.len, self.step.total, self.has_written) = (len, len, true);
        self.push(ms, kind::STEP_WROTE)
    }

    fn writes(self, ms: u64, bytes: &[u8]) -> Self {
        self.sends(ms, bytes, bytes.len() as u32)
    }

    fn seals(self, ms: u64, len: u16) -> Self {
        let [high, low] = len.to_be_bytes();
        self.sends(ms, &[0x17, 3, 3, high, low], u32::from(len) + 5)
    }

    fn serves(self, start_ms: u64, end_ms: u64) -> Self {
        self.arrives(start_ms, REQUEST).writes(end_ms, OK)
    }

    fn settle(&mut self, ms: u64) -> Vec<Requests> {
        self.sample.settle(at(ms), false, &mut self.node)
    }

    fn last_events(mut self, ms: u64) -> Vec<Requests> {
        self.sample.settle(at(ms), true, &mut self.node)
    }

    fn ends(self, ms: u64) -> Found {
        let mut found = Found::default();
        for event in self.last_events(ms) {
            assert_eq!((event.cgroup, event.port), (APP, PORT));
            found.untimed += event.untimed;
            found.multiplexed += event.multiplexed;
            for request in event.timed {
                let times = (request.start.since(START) / MS, request.latency_ns / MS);
                match request.unanswered {
                    true => found.unanswered.push(times),
                    false => found.answered.push(times),
                }
            }
        }
        found
    }
}

#[test]
fn the_pause_between_requests_on_a_connection_is_not_counted() {
    let story = Story::new().serves(0, 30).serves(500, 507);
    assert_eq!(story.ends(900), answered(&[(0, 30), (500, 7)]));
}

#[test]
fn a_request_lasts_from_its_first_segment_to_the_last_write() {
    let story = Story::new().arrives(0, 20).serves(40, 50);
    assert_eq!(story.writes(90, b"body").ends(900), answered(&[(0, 90)]));
}

#[test]
fn a_reply_on_an_idle_connection_is_reported_once_its_server_is_known() {
    for (pause_ms, reported) in [(0, 11), (600, 10)] {
        let serve = |story: Story, ms| story.serves(ms, ms + 1).writes(ms + 1 + pause_ms, b"body");
        let mut story = (0..11).map(|it| it * 1000).fold(Story::new(), serve);
        assert_eq!(story.settle(12_500)[0].timed.len(), reported);
        assert_eq!(story.ends(20_000).answered.len(), 11 - reported);
    }
}

#[test]
fn a_long_write_lasts_until_its_data_has_gone() {
    let story = Story::new()
        .serves(0, 10)
        .with(|it| it.sent_at = at(340).0 / 1000);
    assert_eq!(
        story.serves(500, 507).ends(900),
        answered(&[(0, 340), (500, 7)])
    );
}

#[test]
fn the_end_of_an_idle_connection_is_no_part_of_the_last_reply() {
    let clear = Story::new()
        .serves(0, 30)
        .writes(700, b"HTTP/1.1 408 Timeout");
    let sealed = Story::new()
        .arrives(0, REQUEST)
        .seals(30, REPLY)
        .seals(700, 19);
    for story in [clear, sealed] {
        let story = story.with(|it| it.sent_at = at(700).0 / 1000);
        assert_eq!(
            story.push(701, kind::STEP_CLOSED).ends(900),
            answered(&[(0, 30)])
        );
    }
}

#[test]
fn a_client_that_leaves_within_the_reply_is_unanswered() {
    let story = Story::new().serves(0, 1).push(300, kind::STEP_PEER_CLOSED);
    assert_eq!(story.writes(700, b"body").ends(900), unanswered(0, 300));
}

#[test]
fn a_new_connection_counts_from_the_connect_unless_it_lay_idle() {
    let born = || Story::new().with(|it| it.since = at(0).0);
    assert_eq!(
        born().serves(5, 30).serves(40, 50).ends(900),
        answered(&[(0, 30), (40, 10)])
    );
    assert_eq!(born().serves(400, 430).ends(900), answered(&[(400, 30)]));
    // The server is stalled before its hello, and the client is far away.
    let story = born()
        .arrives(1, 517)
        .writes(90, SERVER_HELLO)
        .arrives(290, 318);
    let story = story
        .writes(291, &[0x14, 3, 3, 0, 1, 1])
        .arrives(491, REQUEST);
    assert_eq!(story.seals(500, REPLY).ends(900), answered(&[(0, 500)]));
}

#[test]
fn leave_to_continue_is_no_reply() {
    let asked = Story::new().arrives(0, REQUEST);
    let story = asked.writes(1, b"HTTP/1.1 100 Continue").serves(2, 60);
    assert_eq!(story.ends(900), answered(&[(0, 60)]));
}

#[test]
fn a_protocol_that_is_not_http_is_timed_by_its_turns() {
    let story = Story::new()
        .with(|it| it.since = START.0)
        .writes(0, b"220 ready")
        .arrives(10, 6);
    let story = story.writes(15, b"250 ok");
    assert_eq!(story.ends(900), answered(&[(0, 15)]));
}

#[test]
fn a_request_that_still_waits_at_the_end_is_kept() {
    let story = Story::new().arrives(100, REQUEST);
    assert_eq!(story.ends(900), unanswered(100, 800));
}

#[test]
fn a_request_that_comes_after_the_end_is_left_out() {
    let story = Story::new().arrives(901, REQUEST);
    assert_eq!(story.ends(900), Found::default());
}

#[test]
fn a_client_that_gives_up_is_counted_once_and_until_then() {
    let story = Story::new().arrives(0, REQUEST);
    let story = story.push(300, kind::STEP_PEER_CLOSED).writes(700, OK);
    assert_eq!(story.ends(900), unanswered(0, 300));
}

#[test]
fn a_client_that_shuts_its_side_at_once_still_waits() {
    let story = Story::new().arrives(0, REQUEST);
    let story = story.push(1, kind::STEP_PEER_CLOSED).writes(700, OK);
    assert_eq!(story.ends(900), answered(&[(0, 700)]));
}

#[test]
fn a_reply_does_not_end_a_request_of_the_sockets_last_connection() {
    let story = Story::new().arrives(0, REQUEST).reconnects();
    assert_eq!(story.serves(500, 510).ends(900), answered(&[(500, 10)]));
}

#[test]
fn what_no_traced_server_owns_is_left_out() {
    let foreign = Story::new().arrives(0, REQUEST).push(5, kind::STEP_FOREIGN);
    assert_eq!(foreign.ends(900), Found::default());
    let mut unowned = Story::new().arrives(0, REQUEST);
    unowned.node.listening = false;
    assert_eq!(unowned.ends(900), Found::default());
}

#[test]
fn a_lost_reply_does_not_join_two_requests() {
    let story = Story::new().arrives(0, REQUEST).with(|it| it.losses = 1);
    let found = story.serves(500, 510).serves(600, 620).ends(900);
    assert_eq!((found.answered, found.untimed), (vec![(600, 20)], 1));
}

#[test]
fn a_lost_arrival_is_not_taken_for_pipelining() {
    let story = Story::new().serves(0, 10).with(|it| it.losses = 1);
    let story = story.writes(510, OK).serves(600, 620);
    assert_eq!(story.ends(900), answered(&[(0, 10), (600, 20)]));
}

#[test]
fn a_request_whose_reply_no_hook_saw_is_untimed() {
    let story = Story::new().arrives(0, REQUEST);
    let found = story.push(500, kind::STEP_MISSED).ends(900);
    assert_eq!((found.unanswered, found.untimed), (vec![], 1));
}

#[test]
fn http2_is_not_timed() {
    let story = Story::new().arrives(0, REQUEST).writes(1, SETTINGS);
    let story = story.arrives(5, REQUEST).writes(9, b"more");
    assert_eq!(story.ends(900), multiplexed());
}

#[test]
fn timing_stops_at_an_upgrade_and_at_pipelining() {
    let asked = || Story::new().arrives(0, REQUEST);
    let upgraded = asked().writes(5, b"HTTP/1.1 101 Switching");
    for story in [upgraded, asked().writes(5, OK).writes(6, OK)] {
        let found = story.serves(100, 110).ends(900);
        assert_eq!((found.answered, found.multiplexed), (vec![(0, 5)], 1));
    }
}

#[test]
fn a_handshake_its_tickets_and_a_goodbye_are_no_requests() {
    let story = Story::new().shake_hands().seals(3, TICKET).seals(3, TICKET);
    let story = story.arrives(100, REQUEST).seals(130, REPLY);
    let story = story.arrives(200, GOODBYE).push(201, kind::STEP_CLOSED);
    assert_eq!(story.ends(900), answered(&[(0, 130)]));
}

#[test]
fn tickets_that_follow_the_request_are_not_its_reply() {
    // The server may or may not have read the request by then.
    for unread in [0, REQUEST] {
        let story = Story::new().shake_hands().arrives(2, REQUEST);
        let story = story.with(|it| it.unread = unread);
        let story = story.seals(3, TICKET).seals(3, TICKET);
        let story = story.with(|it| it.unread = 0).seals(52, REPLY);
        assert_eq!(story.ends(900), answered(&[(0, 52)]), "{unread}");
    }
}

#[test]
fn a_first_write_that_nothing_follows_was_the_reply() {
    let story = Story::new().shake_hands().arrives(10, REQUEST);
    let story = story
        .seals(40, REPLY)
        .arrives(100, REQUEST)
        .seals(105, REPLY);
    assert_eq!(story.ends(900), answered(&[(0, 40), (100, 5)]));
}

#[test]
fn a_ticket_of_a_known_length_does_not_answer_a_request() {
    let earlier = Story::new().shake_hands().seals(3, TICKET);
    let story = earlier.reconnects().shake_hands().arrives(10, REQUEST);
    assert_eq!(story.seals(11, TICKET).ends(900), unanswered(0, 900));
}

#[test]
fn a_handshake_of_tls_1_2_is_no_request() {
    let story = Story::new().arrives(0, 200).writes(1, SERVER_HELLO);
    let story = story.arrives(2, 318).writes(9, &[0x14, 3, 3, 0, 1, 1]);
    let story = story.arrives(100, REQUEST).seals(130, REPLY);
    assert_eq!(story.ends(900), answered(&[(0, 130)]));
}

#[test]
fn what_was_timed_is_taken_back_when_tls_turns_out_to_carry_http2() {
    let story = Story::new().shake_hands().seals(3, TICKET).seals(3, TICKET);
    let mut story = story.arrives(400, REQUEST).seals(401, 57);
    assert_eq!(story.settle(500), []);
    let story = story.arrives(510, 31).seals(511, REPLY);
    assert_eq!(story.ends(900), multiplexed());
}

#[test]
fn settings_that_follow_a_handshake_unasked_are_http2() {
    // As nginx sends them, with a window update.
    let old = Story::new().arrives(0, 517).writes(1, SERVER_HELLO);
    let old = old.arrives(2, 93).writes(3, &[0x16, 3, 3, 0, 202, 4]);
    let new = Story::new().shake_hands().seals(3, TICKET).seals(3, TICKET);
    for story in [old.seals(3, 64), new.seals(3, 57)] {
        let story = story.arrives(9, 219).seals(14, REPLY);
        assert_eq!(story.ends(900), multiplexed());
    }
}

#[test]
fn a_write_is_no_reply_to_a_request_that_is_still_unread() {
    for reply in [OK, b"+OK", &[0x17, 3, 3, 0, 180]] {
        let story = Story::new().with(|it| it.turn = 40).arrives(0, REQUEST);
        let story = story.with(|it| it.unread = REQUEST).writes(1, reply);
        assert_eq!(story.ends(900), multiplexed());
    }
}

#[test]
fn tls_whose_handshake_was_not_seen_is_timed_and_marked() {
    let story = Story::new().arrives(0, REQUEST).seals(30, REPLY);
    let events = story.last_events(900);
    assert_eq!((events[0].timed.len(), events[0].unvetted), (1, 1));
}

#[test]
fn such_tls_is_not_timed_on_a_server_that_has_only_multiplexed() {
    let http2 = Story::new().shake_hands().arrives(3, REQUEST).seals(4, 26);
    let story = http2.reconnects().arrives(10, REQUEST).seals(11, REPLY);
    let found = story.ends(900);
    assert_eq!((found.answered, found.untimed), (vec![], 1));
}

#[test]
fn a_drawn_request_stands_for_those_that_were_not() {
    let story = Story::new().with(|it| it.one_in = 8).serves(0, 10);
    let story = story.with(|it| it.one_in = 0).arrives(20, REQUEST);
    let story = story.with(|it| it.one_in = 8).serves(500, 530);
    let events = story.last_events(900);
    let lengths = Vec::from_iter(events[0].timed.iter().map(|it| it.latency_ns / MS));
    assert_eq!((lengths, events[0].arrived), (vec![10, 30], 16));
}

#[test]
fn events_come_every_second_while_requests_do() {
    for reply in [OK, &[0x17, 3, 3, 0, 180]] {
        let (mut story, mut last_ms) = (Story::new(), 0);
        for ms in (0..5000).step_by(100) {
            story = story.arrives(ms, REQUEST).sends(ms + 1, reply, 185);
            assert!(ms - last_ms <= 1000, "none since {last_ms} ms");
            if !story.settle(ms + 1).is_empty() {
                last_ms = ms;
            }
        }
    }
}

#[test]
fn findings_beyond_the_bound_are_reported_as_lost() {
    let mut story = (0..=MAX_HELD).fold(Story::new(), |story, _| story.serves(0, 1));
    let next = StepRecord {
        kind: kind::STEP_CLOSED,
        ..story.step
    };
    assert!(!story.sample.push(&next));
    assert_eq!(story.ends(900).answered.len(), MAX_HELD);
}

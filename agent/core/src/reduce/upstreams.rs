//! What traced processes asked of their upstreams, such as a database or a DNS server, and how
//! long the answers took.

use std::{collections::HashMap, net::SocketAddr};

use super::{Destination, NodeFacts};
use crate::{
    record::abi::{DNS_PORT, QuestionRecord, SchedRecord, call, kind},
    units::{CgroupId, MS, SECOND, Span, Tid, Time},
};

/// A shorter wait explains no timeout.
const LONG_WAIT_NS: u64 = 50 * MS;
/// No packet says that a resolver has given up. By default they all send again within 5 s.
const RESOLVER_PATIENCE_NS: u64 = 6 * SECOND;
/// Questions kept, open or long, and of those the names being looked up. Others are left out.
const MAX_QUESTIONS: usize = 65_536;
const MAX_LOOKUPS: usize = 256;

/// From a connect, a write or a DNS query, until the peer next sent something.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Upstream {
    pub wait: Span,
    pub process: Tid,
    /// The thread that asked.
    pub thread: Tid,
    pub peer: SocketAddr,
    /// The peer's cgroup, if that is in the asker's pod and so may be throttled too.
    pub server: Option<CgroupId>,
    /// If not, the wait lasts until the socket was closed, or until now. Nothing then shows that
    /// an answer was expected: a line sent to a log collector looks the same.
    pub answered: bool,
    pub dns: bool,
}

struct Question {
    asked: QuestionRecord,
    /// The record that ended it.
    end: Option<QuestionRecord>,
    /// `None` until the node has been asked.
    server: Option<Option<CgroupId>>,
    /// Its thread has slept on the socket, so no event loop is waiting for this lookup.
    is_blocking: bool,
}

impl Question {
    fn upstream(&self, now: Time) -> Option<Upstream> {
        let asked = &self.asked;
        let wait = Time(asked.at).to(self.end.map_or(now, |end| Time(end.at)));
        let upstream = Upstream {
            wait,
            process: Tid(asked.process),
            thread: Tid(asked.tid),
            peer: asked.peer.socket_address()?,
            server: self.server.flatten(),
            answered: self.end.is_some_and(|end| end.kind == kind::ANSWERED),
            dns: asked.peer.port == u32::from(DNS_PORT),
        };
        (wait.len_ns() >= LONG_WAIT_NS).then_some(upstream)
    }

    /// The answer's sender shows a peer behind a rewritten address, and a listener one that is silent.
    fn find_peer(&self, peer: SocketAddr, node: &mut dyn NodeFacts) -> Option<CgroupId> {
        let asker = CgroupId(self.asked.cgroup);
        let listener = if self.asked.client_port != 0 {
            // UDP listeners are not known, but only the pod is on its own loopback.
            (peer.ip().is_loopback() && node.is_in_a_pod(asker)).then_some(asker)
        } else {
            node.owner(&Destination {
                address: peer,
                client_netns: self.asked.netns,
                server: None,
            })
        };
        let sender = self.end.map(|end| CgroupId(end.cgroup));
        let home = node.home(asker);
        let is_in_pod = |it: &CgroupId| *it == asker || (home.is_some() && node.home(*it) == home);
        listener.into_iter().chain(sender).find(is_in_pod)
    }
}

#[derive(Default)]
pub struct Upstreams {
    /// The open questions on each socket, which one answer ends together.
    sockets: HashMap<u64, Vec<Question>>,
    /// The same for each process and what it looks up, so a query sent again continues the wait.
    lookups: HashMap<(Tid, u64), Vec<Question>>,
    ended: Vec<Question>,
    count: usize,
}

impl Upstreams {
    pub fn push(&mut self, record: &QuestionRecord) {
        if record.kind == kind::ASKED {
            return self.ask(record);
        }
        let questions = if record.client_port == 0 {
            self.sockets.remove(&record.subject)
        } else {
            let is_answered = |Question { asked, .. }: &Question| {
                asked.client_port == record.client_port
                    && [0, asked.query_id].contains(&record.query_id)
            };
            let mut answered = (self.lookups).extract_if(|_, sent| sent.iter().any(is_answered));
            answered.next().map(|(_, sent)| sent)
        };
        self.end(questions.unwrap_or_default(), record);
    }

    fn ask(&mut self, record: &QuestionRecord) {
        let lookup = (Tid(record.process), record.subject);
        let open = if self.count >= MAX_QUESTIONS {
            return;
        } else if record.client_port == 0 {
            self.sockets.entry(record.subject).or_default()
        } else if self.lookups.len() < MAX_LOOKUPS || self.lookups.contains_key(&lookup) {
            self.lookups.entry(lookup).or_default()
        } else {
            return;
        };
        open.push(Question {
            asked: *record,
            end: None,
            server: None,
            is_blocking: false,
        });
        self.count += 1;
    }

    fn end(&mut self, questions: Vec<Question>, end: &QuestionRecord) {
        for mut question in questions {
            (question.end, question.server) = (Some(*end), None);
            match question.upstream(Time(end.at)) {
                Some(_) if end.kind != kind::WITHDRAWN => self.ended.push(question),
                _ => self.count -= 1,
            }
        }
    }

    /// The DNS server that a thread waits for as it goes to sleep: on one UDP socket for a query
    /// of its own, or in an event loop for any of its process.
    pub fn resolver_awaited(&mut self, switch_out: &SchedRecord) -> Option<SocketAddr> {
        let is_blocking = match switch_out.other_tid {
            call::DATAGRAM => true,
            call::POLL => false,
            _ => return None,
        };
        let mut server = None;
        for ((process, _), sent) in &mut self.lookups {
            if let Some(last) = sent.last_mut()
                && *process == Tid(switch_out.process)
                && switch_out.at.saturating_sub(last.asked.at) < RESOLVER_PATIENCE_NS
            {
                last.is_blocking |= is_blocking && last.asked.tid == switch_out.tid;
                if last.is_blocking == is_blocking
                    && (!is_blocking || last.asked.tid == switch_out.tid)
                {
                    server = server.max(Some((last.asked.at, last.asked.peer.socket_address())));
                }
            }
        }
        server?.1
    }

    /// Ends the lookups that were given up, and finds out where the peer of each long wait is.
    pub fn settle(&mut self, now: Time, node: &mut dyn NodeFacts) {
        let given_up = |sent: &[Question]| {
            let last = sent.last()?.asked;
            let at = Time(last.at).plus(RESOLVER_PATIENCE_NS);
            (at < now).then_some(QuestionRecord {
                kind: kind::ABANDONED,
                at: at.0,
                cgroup: 0,
                ..last
            })
        };
        let over = self.lookups.extract_if(|_, sent| given_up(sent).is_some());
        for (_, sent) in Vec::from_iter(over) {
            if let Some(end) = given_up(&sent) {
                self.end(sent, &end);
            }
        }
        let open = self.sockets.values_mut().chain(self.lookups.values_mut());
        for question in open.flatten().chain(&mut self.ended) {
            if question.server.is_none()
                && let Some(upstream) = question.upstream(now)
            {
                question.server = Some(question.find_peer(upstream.peer, node));
            }
        }
    }

    /// A question still open from before `time` goes too: its answer may have come unseen.
    pub fn forget_before(&mut self, time: Time) {
        let keep_recent = |open: &mut Vec<Question>| {
            open.retain(|question| Time(question.asked.at) >= time);
            !open.is_empty()
        };
        self.sockets.retain(|_, open| keep_recent(open));
        self.lookups.retain(|_, open| keep_recent(open));
        (self.ended).retain(|question| question.end.is_some_and(|end| Time(end.at) >= time));
        self.count = self.questions().count();
    }

    fn questions(&self) -> impl Iterator<Item = &Question> {
        let open = self.sockets.values().chain(self.lookups.values());
        open.flatten().chain(&self.ended)
    }

    /// The long waits for what `process` asked within `span`, earliest first. One that is open
    /// lasts until `now`, up to which a probe must have been in flight for its answer to be seen.
    pub fn asked_within(
        &self,
        process: Tid,
        span: Span,
        now: Time,
    ) -> impl Iterator<Item = Upstream> + use<> {
        let within = self.questions().filter(|Question { asked, .. }| {
            Tid(asked.process) == process && (span.start..=span.end).contains(&Time(asked.at))
        });
        let mut waits = Vec::from_iter(within.filter_map(|question| question.upstream(now)));
        waits.sort_by_key(|it| (it.wait.start, it.wait.end, it.peer));
        waits.into_iter()
    }

    /// Whether a long wait for this peer was one for the asker's own pod.
    pub fn is_in_pod(&self, peer: SocketAddr) -> bool {
        let mut in_pod = self.questions().filter(|it| it.server.flatten().is_some());
        in_pod.any(|it| it.asked.peer.socket_address() == Some(peer))
    }

    /// The long waits of any process that an answer ended within `span`.
    pub fn answered_within(&self, span: Span) -> impl Iterator<Item = Upstream> {
        let waits = (self.ended.iter()).filter_map(move |question| question.upstream(span.end));
        waits.filter(move |it| it.answered && (span.start..=span.end).contains(&it.wait.end))
    }
}

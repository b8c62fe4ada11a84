//! What an exec asked a server of its own pod, and had no answer to. Any protocol will do, as only
//! the order of the writes counts.

use std::net::SocketAddr;

use super::{Connection, WATCH_NS};
use crate::{
    event::{Anchor, Work},
    reduce::path::{Leg, Origin, SocketCall},
    units::Time,
};

#[derive(Clone, Copy)]
pub struct Question<'a> {
    connection: &'a Connection,
    /// The connect, or else the first write since the server last wrote.
    pub asked: SocketCall,
    /// When the exec closed the connection.
    pub closed: Option<Time>,
}

impl Connection {
    /// What the server had yet to answer at `at`, or when the exec closed if that was sooner.
    pub fn open_question(&self, at: Time) -> Option<Question<'_>> {
        let closed = self.prober.closed.map(|(close, _)| close.at);
        let at = closed.map_or(at, |closed| closed.min(at));
        let is_dropped = self.prober.peer_closed.is_some_and(|it| it <= at);
        self.server.established.filter(|_| !is_dropped)?;
        let mut writes = self.prober.writes.iter().map(|write| write.by);
        let asked = match self.server.writes.iter().rfind(|it| it.by.at <= at) {
            Some(answer) => writes.find(|write| write.at > answer.by.at)?,
            None => self.client?,
        };
        (asked.at < at).then_some(Question {
            connection: self,
            asked,
            closed,
        })
    }
}

impl Question<'_> {
    /// Where the server's part ends, for an exec that stopped waiting at `given_up`. Its time may
    /// be yet to come.
    fn end(&self, given_up: Time) -> Origin {
        let server = &self.connection.server;
        let answer = server.writes.iter().find(|it| it.by.at > self.asked.at);
        let closed = server.closed.filter(|(_, error)| *error == 0);
        let (anchor, call) = match (answer, closed, self.reader()) {
            (Some(answer), ..) => (Anchor::Reply, answer.by),
            (_, Some((close, _)), Some(_)) => (Anchor::Close, close),
            (.., reader) => {
                let anchor = reader.map_or(Anchor::Nobody, |_| Anchor::Reader);
                let at = (server.closed).map_or(given_up.plus(WATCH_NS), |(close, _)| close.at);
                return Origin::new(anchor, reader.map(|it| it.tid), at.max(given_up));
            }
        };
        Origin::new(anchor, call.traced.then_some(call.tid), call.at)
    }

    fn read(&self) -> Option<SocketCall> {
        let mut reads = self.connection.server.reads.iter().copied();
        reads.find(|read| read.at >= self.asked.at)
    }

    fn reader(&self) -> Option<SocketCall> {
        let accept = self.connection.accept.filter(|it| it.at >= self.asked.at);
        self.read().or(accept).filter(|it| it.traced)
    }

    pub fn peer(&self) -> SocketAddr {
        self.connection.destination.address
    }

    /// From then on, nothing more is learnt of it.
    pub fn due(&self, given_up: Time) -> Time {
        self.end(given_up).at
    }

    pub fn leg(&self, given_up: Time, now: Time) -> Leg {
        let mut origin = self.end(given_up);
        origin.at = origin.at.min(now);
        Leg {
            from: self.asked.at,
            origin,
            reader: self.reader(),
            last_read: self.read().map(|read| read.at),
            early: Work::Ahead,
            given_up: Some(self.closed.unwrap_or(given_up)).filter(|at| *at < origin.at),
            watched_until: origin.at,
            own_peer: None,
        }
    }
}

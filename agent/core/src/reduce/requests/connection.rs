//! Finds the requests and their replies among the steps of one connection.

use super::{
    extent::{Opening, Pauses, Reply},
    tls::{self, Tickets},
    wire::{Tls, Write},
};
use crate::{
    event::Request,
    record::abi::{StepRecord, kind},
    units::{MS, SECOND, Time},
};

/// A client that closes this soon has only finished sending.
const HALF_CLOSE_NS: u64 = 20 * MS;
/// A goodbye is followed by a close within this time.
const GOODBYE_NS: u64 = 200 * MS;
/// How long a reply is awaited after a write that was either that or a ticket.
const GUESS_NS: u64 = 10 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Finding {
    Timed(Request),
    /// Probably a request, whose start or end is not known.
    Untimed,
    Multiplexed,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    /// A write that follows a request is its reply.
    #[default]
    Open,
    /// The server has said hello, and the client has not answered.
    Hello,
    /// The client has, and tickets may come before the first reply. It holds the last one's length.
    Tickets(Option<u32>),
    /// TLS 1.2's handshake is over. Its last data from the client may have been a request too.
    FalseStart(Time),
    Multiplexed,
}

/// The first write after a handshake of TLS 1.3. It was the reply unless another follows.
#[derive(Clone, Copy)]
struct Guess {
    at: Time,
    len: u32,
    is_like_a_ticket: bool,
}

#[derive(Clone, Copy, Default)]
struct Waiting {
    start: Time,
    latest: Time,
    bytes: u32,
    one_in: u32,
    losses: u32,
    guess: Option<Guess>,
    given_up: Option<Time>,
    /// When data came of the length of an acknowledgement in HTTP/2.
    ack: Option<Time>,
    /// It came with the end of a handshake, and is long enough to be the client's certificate.
    may_be_certificate: bool,
    /// The server has written something that is no reply.
    is_interrupted: bool,
}

#[derive(Default)]
pub struct Connection {
    phase: Phase,
    opening: Opening,
    waiting: Option<Waiting>,
    /// One that has begun. Only the next request or the close shows that it has ended.
    reply: Option<Reply>,
    turn: u32,
    is_http: bool,
    /// It has replied in this turn.
    has_replied: bool,
    is_clear_text: bool,
    pub is_tls: bool,
    pub has_shaken_hands: bool,
    peer_has_closed: bool,
    /// The kernel's count of lost steps, at the last step.
    losses: u32,
}

/// What a step is judged with, and where findings go.
pub struct Context<'a> {
    pub tickets: &'a mut Tickets,
    pub pauses: &'a mut Pauses,
    /// The kernel's count of lost steps.
    pub losses: u32,
    pub found: &'a mut Vec<Finding>,
}

impl Connection {
    pub fn push(&mut self, step: &StepRecord, context: &mut Context) {
        let at = Time(step.at);
        // What was lost may have begun another turn.
        self.has_replied &= std::mem::replace(&mut self.losses, step.losses) == step.losses;
        (self.opening).push(step, self.waiting.is_some(), self.phase == Phase::Hello);
        let is_tls = self.is_tls;
        if (self.reply.as_mut()).is_some_and(|reply| !reply.goes_on(step, is_tls)) {
            self.end_reply(context);
        }
        self.turn = step.turn;
        match step.kind {
            _ if self.phase == Phase::Multiplexed => {}
            kind::STEP_ARRIVED | kind::STEP_MISSED if step.one_in == 0 => self.pass_over(context),
            kind::STEP_ARRIVED => self.arrive(step, context),
            kind::STEP_WROTE => self.write(step, context),
            kind::STEP_MISSED => {
                (self.phase, self.waiting, self.has_replied) = (Phase::Open, None, false);
                context.found.push(Finding::Untimed);
            }
            kind::STEP_PEER_CLOSED => self.peer_closes(at, context),
            _ => self.end(at, context),
        }
        if matches!(step.kind, kind::STEP_ARRIVED | kind::STEP_MISSED) {
            self.end_reply(context);
        }
    }

    fn end_reply(&mut self, context: &mut Context) {
        let Some(reply) = self.reply.take() else {
            return;
        };
        context.pauses.learn(&reply);
        context.found.extend(match reply.reported_ns {
            None => Some(Finding::Timed(reply.request)),
            // It went on after all.
            Some(ns) => {
                (reply.request.latency_ns > ns.saturating_add(SECOND)).then_some(Finding::Untimed)
            }
        });
    }

    /// A turn that was not drawn has begun.
    fn pass_over(&mut self, context: &mut Context) {
        if let Some(guess) = self.likely_reply() {
            self.conclude(guess.at, false, context);
        }
        (self.phase, self.waiting) = (Phase::Open, None);
    }

    fn likely_reply(&self) -> Option<Guess> {
        let waiting = self.waiting.filter(|it| !it.may_be_certificate)?;
        waiting.guess.filter(|guess| !guess.is_like_a_ticket)
    }

    fn arrive(&mut self, step: &StepRecord, context: &mut Context) {
        let (at, len) = (Time(step.at), step.len);
        let ends_handshake = self.phase == Phase::Hello;
        self.has_replied = false;
        match self.phase {
            Phase::Hello if len == tls::CHANGE_CIPHER_SPEC => return,
            Phase::Hello if tls::RESUMED_FINISHED.contains(&len) => self.phase = Phase::Open,
            Phase::Hello => self.phase = Phase::Tickets(None),
            Phase::FalseStart(_) => self.phase = Phase::Open,
            _ => {}
        }
        if ends_handshake && len <= tls::LONGEST_FINISHED {
            return;
        }
        let is_goodbye = self.is_tls && tls::GOODBYES.contains(&len);
        if let Some(waiting) = self.waiting.filter(|_| !is_goodbye) {
            if let Some(guess) = self.likely_reply() {
                self.conclude(guess.at, false, context);
            } else if waiting.may_be_certificate && waiting.is_interrupted {
                self.waiting = None;
                let may_be_reply = waiting.guess.is_some_and(|it| !it.is_like_a_ticket);
                context
                    .found
                    .extend(may_be_reply.then_some(Finding::Untimed));
            }
        }
        let is_first = self.waiting.is_none();
        let waiting = self.waiting.get_or_insert(Waiting {
            start: at,
            losses: step.losses,
            may_be_certificate: ends_handshake && len >= tls::SHORTEST_CERTIFICATE,
            ..Waiting::default()
        });
        if (is_first || self.phase != Phase::Open) && tls::CLIENT_ACKS.contains(&len) {
            waiting.ack = Some(at);
        }
        if is_first || !is_goodbye {
            (waiting.latest, waiting.one_in, waiting.guess) = (at, step.one_in, None);
            waiting.bytes = waiting.bytes.saturating_add(len);
        }
    }

    fn write(&mut self, step: &StepRecord, context: &mut Context) {
        let (at, is_awaited) = (Time(step.at), self.waiting.is_some());
        let write = Write::of(step);
        let is_data = !matches!(write, Write::Tls(Tls::Hello | Tls::Handshake | Tls::Alert));
        match write {
            _ if is_data && self.answers_an_earlier_request(step) => {
                self.is_tls |= matches!(write, Write::Tls(_));
                self.multiplex(context);
            }
            Write::Tls(record) if !self.is_clear_text => {
                self.is_tls = true;
                self.write_tls(record, step, context);
            }
            // The rest of a long record.
            _ if self.is_tls && self.phase != Phase::Open && self.guess().is_none() => {}
            _ if self.is_tls => self.reply(at, context),
            Write::Http(Some(101)) => {
                self.reply(at, context);
                self.multiplex(context);
            }
            Write::Http(Some(100..200)) => {}
            // A server may send 408 unasked, or 400 for a body that it did not expect.
            Write::Http(Some(..400 | 500..)) if self.has_replied => self.multiplex(context),
            Write::Http(_) => {
                self.is_http = true;
                self.reply(at, context);
            }
            Write::Frame if !self.is_http && !self.has_replied => self.multiplex(context),
            // The client has sent more while an earlier reply is still going out.
            Write::Frame | Write::Other if self.is_http && is_awaited => self.multiplex(context),
            _ => self.reply(at, context),
        }
    }

    /// The server has read nothing of the one that waits. In the first turn it may be a greeting.
    fn answers_an_earlier_request(&self, write: &StepRecord) -> bool {
        let is_unread = self.waiting.is_some_and(|it| write.unread >= it.bytes);
        is_unread && write.turn > 1 && self.phase == Phase::Open
    }

    fn write_tls(&mut self, record: Tls, step: &StepRecord, context: &mut Context) {
        let at = Time(step.at);
        match (record, self.phase) {
            // An encrypted Finished may begin with any byte.
            (Tls::Hello, Phase::FalseStart(_)) => {}
            (Tls::Hello, _) => {
                (self.phase, self.waiting, self.has_shaken_hands) = (Phase::Hello, None, true);
            }
            (Tls::Handshake, Phase::Tickets(_)) => {
                let latest = self.waiting.take().map_or(at, |it| it.latest);
                self.phase = Phase::FalseStart(latest);
            }
            (Tls::Handshake | Tls::Alert, _) | (_, Phase::Hello) => {}
            (Tls::Data { len, .. }, _) if self.is_unlike_http1(len) => self.multiplex(context),
            (Tls::Data { len, .. }, _)
                if tls::CONTINUE.contains(&len) && self.guess().is_none() =>
            {
                self.phase = Phase::Open;
            }
            (Tls::Data { .. }, Phase::FalseStart(start)) => {
                self.waiting = Some(Waiting {
                    start,
                    one_in: step.one_in,
                    losses: step.losses,
                    ..Waiting::default()
                });
                self.reply(at, context);
            }
            (Tls::Data { len, is_uniform }, Phase::Tickets(last)) => {
                let may_be_ticket = is_uniform && len <= tls::LONGEST_TICKET;
                self.ticket_or_reply(step, may_be_ticket.then_some(len), last, context);
            }
            (Tls::Data { .. }, _) => self.reply(at, context),
        }
    }

    fn guess(&self) -> Option<Guess> {
        self.waiting?.guess
    }

    /// Of a record of data that the server writes now.
    fn is_unlike_http1(&self, len: u32) -> bool {
        let is_under = |least| len < least && !tls::CONTINUE.contains(&len);
        let Some(waiting) = self.waiting else {
            return is_under(tls::SHORTEST_TICKET) && self.phase != Phase::Open;
        };
        let is_short = is_under(tls::SHORTEST_REPLY);
        let has_ack = waiting.ack.is_some() && !self.peer_has_closed;
        let is_asked_too_briefly = waiting.bytes < tls::SHORTEST_REQUEST && !self.peer_has_closed;
        match waiting.guess {
            // This may be the body of a reply, which can have any length.
            Some(_) => has_ack || tls::SERVER_ACKS.contains(&len),
            None => has_ack || is_short || (is_asked_too_briefly && self.phase == Phase::Open),
        }
    }

    /// TLS 1.3 encrypts its session tickets as it does data. A server sends them as the handshake
    /// ends, one alone or two of a length. `len` is `None` for a write that is no ticket.
    fn ticket_or_reply(
        &mut self,
        step: &StepRecord,
        len: Option<u32>,
        last_ticket: Option<u32>,
        context: &mut Context,
    ) {
        let (at, guess) = (Time(step.at), self.guess());
        let is_unasked = self.waiting.is_none_or(|it| {
            step.unread >= tls::SHORTEST_REQUEST
                && step.unread.saturating_add(tls::LONGEST_FINISHED) >= it.bytes
        });
        let earlier = guess.map(|it| it.len).or(last_ticket);
        guess.inspect(|it| context.tickets.learn(it.len));
        let guess = match len {
            Some(len) if is_unasked => {
                context.tickets.learn(len);
                self.phase = Phase::Tickets(Some(len));
                None
            }
            None if is_unasked => None,
            Some(len) if earlier.is_none_or(|earlier| earlier == len) => Some(Guess {
                at,
                len,
                is_like_a_ticket: context.tickets.knows(len),
            }),
            _ => return self.reply(at, context),
        };
        if let Some(waiting) = &mut self.waiting {
            (waiting.guess, waiting.is_interrupted) = (guess, true);
        }
    }

    fn reply(&mut self, at: Time, context: &mut Context) {
        if self.waiting.is_some() {
            self.is_clear_text = self.is_http;
            self.has_replied = true;
            let given_up = self.waiting.and_then(|it| it.given_up);
            self.conclude(given_up.unwrap_or(at), given_up.is_some(), context);
        }
    }

    fn conclude(&mut self, end: Time, unanswered: bool, context: &mut Context) {
        let Some(waiting) = self.waiting.take() else {
            return;
        };
        self.phase = Phase::Open;
        let is_in_doubt =
            waiting.losses != context.losses || (unanswered && waiting.may_be_certificate);
        let start = self
            .opening
            .take()
            .unwrap_or(waiting.start)
            .min(waiting.start);
        let request = Request {
            start,
            latency_ns: end.since(start),
            unanswered,
            one_in: waiting.one_in,
        };
        self.end_reply(context);
        match (is_in_doubt, unanswered) {
            (true, _) => context.found.push(Finding::Untimed),
            (_, true) => context.found.push(Finding::Timed(request)),
            _ => {
                self.reply = Some(Reply::new(
                    request,
                    self.turn,
                    waiting.latest.plus(HALF_CLOSE_NS),
                ))
            }
        }
    }

    fn multiplex(&mut self, context: &mut Context) {
        self.end_reply(context);
        (self.phase, self.waiting) = (Phase::Multiplexed, None);
        context.found.push(Finding::Multiplexed);
    }

    fn peer_closes(&mut self, at: Time, context: &mut Context) {
        self.peer_has_closed = true;
        let Some(waiting) = &mut self.waiting else {
            return;
        };
        if at.since(waiting.latest) > HALF_CLOSE_NS {
            waiting.given_up = Some(at);
            // Only a later write can show that a guess was a ticket.
            if waiting.guess.is_none() {
                self.end(at, context);
            }
        }
    }

    /// Nothing more will be seen of it.
    pub fn end(&mut self, at: Time, context: &mut Context) {
        self.stop_waiting(at, context);
        self.end_reply(context);
    }

    fn stop_waiting(&mut self, at: Time, context: &mut Context) {
        let Some(waiting) = self.waiting else { return };
        let is_no_request = match self.is_tls {
            true => waiting.bytes < tls::SHORTEST_REQUEST,
            false => !self.is_clear_text && tls::GOODBYES.contains(&waiting.bytes),
        };
        if is_no_request || waiting.start > at {
            self.waiting = None;
        } else if let Some(guess) = self.likely_reply() {
            let given_up = waiting.given_up.filter(|given_up| *given_up < guess.at);
            self.conclude(given_up.unwrap_or(guess.at), given_up.is_some(), context);
        } else {
            self.conclude(waiting.given_up.unwrap_or(at), true, context);
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.waiting.is_some()
    }

    pub fn is_replying(&self) -> bool {
        self.reply.is_some_and(|it| it.reported_ns.is_none())
    }

    /// Draws the conclusions that silence allows.
    pub fn age(&mut self, now: Time, context: &mut Context) {
        if let Some(reply) = (self.reply.as_mut()).filter(|it| it.reported_ns.is_none())
            && context.pauses.show_the_end(reply, now)
        {
            reply.reported_ns = Some(reply.request.latency_ns);
            context.found.push(Finding::Timed(reply.request));
        }
        let ack = self.waiting.and_then(|it| it.ack);
        if self.is_tls && !self.peer_has_closed && ack.is_some_and(|at| now.since(at) > GOODBYE_NS)
        {
            self.multiplex(context);
        } else if (self.likely_reply()).is_some_and(|guess| now.since(guess.at) > GUESS_NS) {
            self.end(now, context);
        }
    }
}

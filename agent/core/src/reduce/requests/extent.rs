//! Where a request's time begins and ends for its client: at the connect, and at the last byte.

use super::wire::{Tls, Write};
use crate::{
    event::Request,
    record::abi::{StepRecord, kind},
    units::{MS, SECOND, Time},
};

/// A client that is silent for longer, beside a round trip, had no request waiting when it connected.
const PROMPT_NS: u64 = 100 * MS;

/// All that a new connection's first request has had to wait for.
#[derive(Clone, Copy, Default)]
pub enum Opening {
    #[default]
    Unseen,
    Since {
        start: Time,
        latest: Time,
        round_trip_ns: u64,
    },
    Over,
}

impl Opening {
    /// `is_greeted` while the server's hello has had no answer.
    pub fn push(&mut self, step: &StepRecord, is_waiting: bool, is_greeted: bool) {
        let (at, born) = (Time(step.at), Time(step.since));
        match self {
            Self::Unseen if step.turn <= 1 => {
                *self = Self::Since {
                    start: born,
                    latest: born,
                    round_trip_ns: 0,
                };
                self.push(step, is_waiting, is_greeted);
            }
            Self::Since {
                start,
                latest,
                round_trip_ns,
            } if step.one_in != 0 => {
                let gap_ns = at.since(std::mem::replace(latest, at));
                match step.kind {
                    kind::STEP_ARRIVED if is_greeted => *round_trip_ns = gap_ns.max(*round_trip_ns),
                    kind::STEP_ARRIVED if !is_waiting && gap_ns > PROMPT_NS + *round_trip_ns => {
                        *start = at
                    }
                    _ => {}
                }
            }
            _ => *self = Self::Over,
        }
    }

    /// The first request's start.
    pub fn take(&mut self) -> Option<Time> {
        match std::mem::replace(self, Self::Over) {
            Self::Since { start, .. } => Some(start),
            _ => None,
        }
    }
}

/// How long one server's replies have paused, which says when a silent one is over.
#[derive(Default)]
pub struct Pauses {
    replies: u64,
    longest_ns: u64,
}

impl Pauses {
    const ENOUGH_REPLIES: u64 = 10;

    /// Of a reply that is known to have ended.
    pub fn learn(&mut self, reply: &Reply) {
        self.replies += 1;
        self.longest_ns = self.longest_ns.max(reply.longest_pause_ns);
    }

    pub fn show_the_end(&self, reply: &Reply, now: Time) -> bool {
        let patience_ns = self.longest_ns.saturating_mul(4).max(SECOND);
        self.replies >= Self::ENOUGH_REPLIES && now.since(reply.request.span().end) > patience_ns
    }
}

/// A reply, as far as it has gone.
#[derive(Clone, Copy)]
pub struct Reply {
    pub request: Request,
    turn: u32,
    /// A client that closes before this has only finished sending.
    asking_until: Time,
    client_left: Option<Time>,
    longest_pause_ns: u64,
    /// It was taken to be over, and reported with this time.
    pub reported_ns: Option<u64>,
}

impl Reply {
    pub fn new(request: Request, turn: u32, asking_until: Time) -> Self {
        Self {
            request,
            turn,
            asking_until,
            client_left: None,
            longest_pause_ns: 0,
            reported_ns: None,
        }
    }

    fn reaches(&mut self, at: Time) {
        let request = &mut self.request;
        self.longest_pause_ns = self.longest_pause_ns.max(at.since(request.span().end));
        request.latency_ns = request.latency_ns.max(at.since(request.start));
    }

    /// Takes what `step` shows of it. False once it is over.
    pub fn goes_on(&mut self, step: &StepRecord, is_tls: bool) -> bool {
        let (at, sent) = (Time(step.at), Time(step.sent_at.saturating_mul(1000)));
        let is_next = step.kind == kind::STEP_ARRIVED && step.turn.wrapping_sub(self.turn) == 1;
        if sent <= at && (step.turn == self.turn || is_next) {
            self.reaches(sent);
        }
        // A server that closes an idle connection says goodbye, or 408.
        let is_more = || match Write::of(step) {
            Write::Tls(Tls::Alert) => !is_tls,
            write => !matches!(write, Write::Http(Some(_))),
        };
        match (step.kind, self.client_left) {
            _ if step.turn != self.turn => false,
            (kind::STEP_PEER_CLOSED, _) => {
                self.client_left = Some(at).filter(|at| *at > self.asking_until);
                true
            }
            (kind::STEP_WROTE, left) if is_more() => {
                self.reaches(left.unwrap_or(at));
                self.request.unanswered = left.is_some();
                left.is_none()
            }
            _ => false,
        }
    }
}

//! kubelet follows redirects, so one probe can be several connections under one deadline.

use super::connection::Connection;
use crate::{
    event::{CriticalPath, Part, Probe, Segment, State, Work},
    prober::{FOLLOW_BLIND_NS, FOLLOW_NS},
    reduce::Horizon,
    units::{CgroupId, Span, Time},
};

/// Beyond this a redirect is reported as it is.
const MAX_PENDING: usize = 1024;

struct Pending {
    probe: Probe,
    client: CgroupId,
    /// From the redirect's sending to its reading.
    handed: Span,
    location: Option<String>,
}

impl Pending {
    fn leads_to(&self, next: &Connection) -> bool {
        let same_ends = next
            .client
            .is_some_and(|client| client.cgroup == self.client)
            && self
                .probe
                .address
                .is_some_and(|address| address.ip() == next.destination.address.ip());
        let within = |ns| (self.handed.start..self.handed.end.plus(ns)).contains(&next.start);
        same_ends
            && match (&self.location, next.path()) {
                (Some(location), Some(path)) => *location == path && within(FOLLOW_NS),
                _ => within(FOLLOW_BLIND_NS),
            }
    }
}

#[derive(Default)]
pub struct Redirects(Vec<Pending>);

impl Redirects {
    /// The whole probe that `connection` ends; `None` while it may go on.
    pub fn join(&mut self, probe: Probe, connection: &Connection) -> Option<Probe> {
        let probe = match self
            .0
            .iter()
            .position(|pending| pending.leads_to(connection))
        {
            Some(index) => merge(self.0.remove(index).probe, probe),
            None => probe,
        };
        let moved = probe.is_redirected();
        let Some(client) = connection
            .client
            .filter(|_| moved && self.0.len() < MAX_PENDING)
        else {
            return Some(probe);
        };
        let sent = probe.start.plus(probe.reply_ns.unwrap_or(probe.end_ns));
        let handed = sent.to(probe.start.plus(probe.taken_ns.unwrap_or(0)));
        self.0.push(Pending {
            probe,
            client: client.cgroup,
            handed,
            location: connection.location(),
        });
        None
    }

    /// The redirects that were not followed.
    pub fn release<'a>(
        &mut self,
        horizon: Horizon,
        live: impl Iterator<Item = &'a Connection> + Clone,
    ) -> Vec<Probe> {
        let is_final = |pending: &mut Pending| {
            (horizon.now > pending.handed.end.plus(FOLLOW_NS) || horizon.overdue == Time(u64::MAX))
                && !live.clone().any(|connection| pending.leads_to(connection))
        };
        self.0
            .extract_if(.., is_final)
            .map(|pending| pending.probe)
            .collect()
    }
}

/// It keeps the name that it began with, and takes its result from the last connection.
fn merge(first: Probe, last: Probe) -> Probe {
    let offset_ns = last.start.since(first.start);
    let shifted = |ns: Option<u64>| ns.map(|ns| ns + offset_ns);
    let mut time = first.critical_path.time.plus(last.critical_path.time);
    let between_ns = offset_ns.saturating_sub(first.critical_path.time.total_ns());
    time.add(State::Unknown, between_ns);
    let between = Part::new(Work::Own, State::Unknown, between_ns);
    let parts = Part::sum([first.parts(), vec![between], last.parts()].concat());
    let later = last.critical_path.segments.iter().map(|segment| Segment {
        at_ns: segment.at_ns + offset_ns,
        ..*segment
    });
    let critical_path = CriticalPath {
        time,
        parts,
        segments: crate::reduce::path::longest(
            first
                .critical_path
                .segments
                .iter()
                .copied()
                .chain(later)
                .collect(),
        ),
        ..last.critical_path
    };
    Probe {
        cgroup: last.cgroup,
        status: last.status,
        redirects: first.redirects + 1,
        // A follow-up that never connected leaves the whole probe connecting.
        connected_ns: first.connected_ns.filter(|_| last.connected_ns.is_some()),
        reply_ns: shifted(last.reply_ns),
        taken_ns: shifted(last.taken_ns),
        left_ns: shifted(last.left_ns),
        ending: last.ending,
        end_ns: last.end_ns + offset_ns,
        overflows: last.overflows.or(first.overflows),
        lossy: first.lossy || last.lossy,
        unarmed_ns: first.unarmed_ns + last.unarmed_ns,
        idle_ns: first.idle_ns + last.idle_ns,
        critical_path,
        ..first
    }
}

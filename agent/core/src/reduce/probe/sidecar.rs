//! Probes that a sidecar takes for the application: by a rewritten spec as in Istio, or by NAT.

use super::connection::Connection;
use crate::{
    event::{Anchor, Ending, Hop, Probe, Work},
    reduce::{
        Destination, NodeFacts,
        path::{Leg, Origin},
    },
    units::Time,
};

/// Notes the hop in `probe` and gives the legs of the whole path.
///
/// A sidecar that gives up wakes on its own timer, so its threads alone would not lead to the app.
pub fn second_hop(
    probe: &mut Probe,
    first: &Leg,
    hop: &Connection,
    now: Time,
    node: &dyn NodeFacts,
) -> Option<Vec<Leg>> {
    let (mut inner, origin) = hop.conclude(now, &[])?;
    if hop.idle_until.is_some() && inner.ending == Ending::Open {
        // Its bytes went unseen, but the sidecar passes on what it gets.
        if hop.was_answered() {
            (inner.ending, inner.status) = (Ending::Answered, probe.status);
        } else if hop.ended_slowly() {
            inner.ending = Ending::GaveUp;
        }
    }
    let app = hop.owner(node);
    // A port of the pod's own address that nothing has opened is known only as the pod's.
    let refused_locally = inner.ending == Ending::Refused && node.might_own(&hop.destination);
    let home = node.home(probe.cgroup);
    let app = app
        .or(home.filter(|_| refused_locally))
        .filter(|app| node.home(*app) == home)?;
    let start_ns = hop.start.since(probe.start);
    probe.hop = Some(Hop {
        sidecar: probe.cgroup,
        address: hop.destination.address,
        path: inner.path,
        status: inner.status,
        start_ns,
        ending: inner.ending,
        end_ns: start_ns + inner.end_ns,
        unseen: false,
    });
    probe.cgroup = app;

    let second = hop.leg(&origin, now);
    let dial = Origin::new(Anchor::Reply, hop.sender(), second.from);
    let mut legs = vec![
        Leg {
            origin: dial,
            ..*first
        },
        second,
    ];
    if inner.ending != Ending::GaveUp && inner.ending != Ending::Open {
        // A sidecar that has had its own answer was not cut short.
        legs.push(Leg {
            from: origin.at,
            given_up: None,
            ..*first
        });
    }
    Some(legs)
}

/// The same for a probe that arrived at another container's port than the one that was dialled.
pub fn diverted(
    probe: &mut Probe,
    first: &Leg,
    to: &Destination,
    node: &dyn NodeFacts,
) -> Option<Vec<Leg>> {
    let (netns, _) = to.server.filter(|(_, at)| at.port() != to.address.port())?;
    let app = node.owner(&Destination {
        server: Some((netns, to.address)),
        ..*to
    })?;
    let home = node.home(probe.cgroup)?;
    // With nothing on the dialled port, NAT may only be mapping a port for the server itself.
    let is_another = app != probe.cgroup && (app != home || probe.has_gateway_error());
    if !is_another || node.home(app) != Some(home) {
        return None;
    }
    probe.hop = Some(Hop {
        sidecar: std::mem::replace(&mut probe.cgroup, app),
        address: to.address,
        path: probe.path.clone(),
        status: probe.status,
        start_ns: probe.read_ns.unwrap_or(probe.end_ns),
        ending: probe.ending,
        end_ns: probe.end_ns,
        unseen: true,
    });
    let read = (first.reader).filter(|it| first.last_read.is_some() && it.at < first.origin.at);
    let Some(read) = read else {
        return Some(vec![*first]);
    };
    Some(vec![
        Leg {
            origin: Origin::new(Anchor::Reply, Some(read.tid), read.at),
            ..*first
        },
        Leg {
            from: read.at,
            reader: None,
            early: Work::Shared,
            ..*first
        },
    ])
}

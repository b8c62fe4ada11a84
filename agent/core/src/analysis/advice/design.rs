//! Probes that are set up to do harm.

use super::container::{Container, is_liveness};
use crate::{
    event::{Kind, ProbeRole, ProbeSpec, Wait, Work},
    report::{Advice, Basis, Cause, Grounds, ProbeReport},
};

/// What comes before a higher limit, and what after.
pub fn advise(container: &Container, limit: Option<&Advice>) -> (Option<Advice>, Vec<Advice>) {
    let is_of_a_dependency = |it: &&ProbeReport| {
        it.root_cause() == Some(Cause::Blocked)
            && (it.waited_for).is_some_and(|it| it.peer.is_some() && it.kind != Wait::Dns)
            && !it.queued_behind_requests
    };
    let of_dependencies = container.failures().filter(is_of_a_dependency).count();
    let others = [
        calls_a_dependency(container).map(|it| advice(container, it, of_dependencies)),
        shares_an_endpoint(container).map(|it| advice(container, it, 0)),
    ];
    // It ends the failures whatever the exec needs, and a limit does so only if that is known.
    let listens = !container.latest.setup.ports.is_empty();
    let is_sized = limit
        .is_some_and(|it| matches!(&it.grounds, Grounds::Limit(it) if it.basis != Basis::Guess));
    let (first, later) = match spends_the_quota(container) {
        Some(it) if listens && !is_sized => (Some(it), None),
        other => (None, other),
    };
    (
        first,
        later
            .into_iter()
            .chain(others.into_iter().flatten())
            .collect(),
    )
}

fn advice(
    container: &Container,
    (probe, grounds): (&ProbeReport, Grounds),
    mends: usize,
) -> Advice {
    Advice {
        probe: Some(probe.title()),
        mends: mends as u64,
        ..container.advice(grounds)
    }
}

type Found<'a> = Option<(&'a ProbeReport, Grounds)>;

/// As `redis-cli ping` does.
fn asks_its_own_server(probe: &ProbeReport) -> bool {
    let peer = probe.waited_for.and_then(|wait| wait.peer);
    probe.kind == Kind::Exec && peer.is_some_and(|peer| peer.ip().is_loopback())
}

fn calls_a_dependency<'a>(container: &Container<'a>) -> Found<'a> {
    // On a thread that it shares, a wait for a peer that other requests wait for may be theirs.
    let is_theirs = |probe: &ProbeReport| {
        let peer = |it: &ProbeReport| it.waited_for.and_then(|wait| wait.peer);
        let own = probe
            .evidence
            .as_ref()
            .map(|it| it.time(|work| work == Work::Own));
        own.is_none_or(|it| it.blocked_ns == 0)
            && (container.failures()).any(|it| it.queued_behind_requests && peer(it) == peer(probe))
    };
    let blocked = container.failures().filter(|probe| {
        probe.root_cause() == Some(Cause::Blocked)
            && is_liveness(probe) != Some(false)
            && probe.waited_for.is_some_and(|it| it.peer.is_some())
            && !probe.queued_behind_requests
            && !asks_its_own_server(probe)
            && probe.hops.is_empty()
    });
    let probe = blocked.min_by_key(|probe| (is_liveness(probe).is_none(), probe.certainty));
    let probe = probe.filter(|it| !is_theirs(it))?;
    let grounds = Grounds::CallsADependency {
        peer: probe.waited_for?.peer?,
        certainty: probe.certainty,
        surely_liveness: is_liveness(probe).is_some(),
    };
    Some((probe, grounds))
}

fn shares_an_endpoint<'a>(container: &Container<'a>) -> Found<'a> {
    let specs = &container.spec()?.probes;
    let of = |role| specs.iter().find(|spec| spec.role == role);
    let (liveness, readiness) = (of(ProbeRole::Liveness)?, of(ProbeRole::Readiness)?);
    let handler = |spec: &'a ProbeSpec| (spec.kind, spec.port, &spec.path, spec.digest);
    let patience_s =
        |spec: &ProbeSpec| u64::from(spec.failure_threshold) * u64::from(spec.period_s);
    let is_known = liveness.port.is_some() || liveness.digest.is_some();
    let probe = (container.failures()).find(|probe| probe.candidates.contains(liveness))?;
    let grounds = Grounds::SharesAnEndpoint {
        endpoint: probe.endpoint(),
        patience_s: patience_s(liveness),
    };
    (is_known && handler(liveness) == handler(readiness)).then_some((probe, grounds))
}

fn spends_the_quota(container: &Container) -> Option<Advice> {
    container.maybe_throttled().next()?;
    let execs = || {
        container
            .probes
            .iter()
            .filter(|probe| probe.kind == Kind::Exec)
    };
    let dearest = *execs().max_by_key(|probe| probe.cpu_ns)?;
    let (mut exec_ns, mut usage_ns) = (0u64, 0u64);
    for instance in &container.instances {
        exec_ns = exec_ns.saturating_add(instance.exec_cpu_ns);
        usage_ns = usage_ns.saturating_add(instance.cpu_usage_ns?.max(instance.exec_cpu_ns));
    }
    let grounds = Grounds::ExecsSpendTheQuota {
        exec_ns,
        usage_ns,
        each_ns: dearest.cpu_ns?,
        is_least: dearest.was_late(),
        listens: !container.latest.setup.ports.is_empty(),
    };
    let mends = container
        .maybe_throttled()
        .filter(|it| it.kind == Kind::Exec)
        .count();
    let ports = &container.latest.setup.ports;
    let only = ports.first().copied().filter(|_| ports.len() == 1);
    (exec_ns > usage_ns / 4).then(|| Advice {
        port: execs().find_map(|it| it.recorded.port).or(only),
        ..advice(container, (dearest, grounds), mends)
    })
}

pub fn wrong_port(container: &Container) -> Option<Advice> {
    let probe = container
        .failures()
        .find(|probe| probe.cause == Some(Cause::NotListening) && probe.hops.is_empty())?;
    let asked = probe.address?.port();
    let mut same = (container.probes.iter()).filter(|other| other.address == probe.address);
    let mut opened = container.instances.iter().flat_map(|one| &one.ports_opened);
    let was_open = |probe: &&&ProbeReport| {
        let mut ports = container.instance(probe).ports_opened.iter();
        !probe.during_restart && ports.any(|it| it.port == asked && it.at < probe.at)
    };
    let grounds = match opened.clone().next()?.port {
        _ if same.clone().any(|it| was_open(&it)) => Grounds::WrongAddress { port: asked },
        other if opened.all(|it| it.port != asked) => Grounds::WrongPort {
            asked,
            opened: other,
        },
        _ => return None,
    };
    // A server may open other ports on its way up.
    let mends = same.clone().filter(|it| !it.throttling_contributed).count();
    (same.all(|one| one.cause == probe.cause)).then(|| advice(container, (probe, grounds), mends))
}

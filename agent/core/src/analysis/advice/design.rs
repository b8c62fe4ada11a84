//! Probes that are set up to do harm.

use super::{
    Advice, Fix,
    container::{Container, is_liveness},
};
use crate::{
    event::{Kind, ProbeRole, ProbeSpec},
    render::percent,
    report::{Cause, Certainty, ProbeReport},
};

pub fn advise(container: &Container) -> Vec<Advice> {
    let found = [
        calls_a_dependency(container),
        shares_an_endpoint(container),
        spends_the_quota(container),
        asks_the_wrong_port(container),
    ];
    let advice = |(probe, text): (&ProbeReport, String)| Advice {
        probe: Some(probe.title()),
        ..container.advice(Fix::ProbeDesign, text)
    };
    found.into_iter().flatten().map(advice).collect()
}

type Found<'a> = Option<(&'a ProbeReport, String)>;

fn calls_a_dependency<'a>(container: &Container<'a>) -> Found<'a> {
    let blocked = container.failures().filter(|probe| {
        probe.cause == Some(Cause::Blocked)
            && is_liveness(probe) != Some(false)
            && probe.recorded.peer.is_some()
            && probe.hops.is_empty()
    });
    let probe = blocked.min_by_key(|probe| (is_liveness(probe).is_none(), probe.certainty))?;
    let waits = match probe.certainty {
        Certainty::Measured => "waited",
        Certainty::Suspected => "seems to have waited",
    };
    let give = match is_liveness(probe) {
        Some(_) => "Give liveness",
        None => "If it is a liveness probe, give it",
    };
    let text = format!(
        "{} {waits} for {}. {give} an endpoint that depends on nothing outside the process: a restart \
         cannot mend a dependency, and a slow one restarts every replica at once.",
        probe.title(),
        probe.recorded.peer?
    );
    Some((probe, text))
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
    let text = format!(
        "Liveness and readiness share {}, so what should only take the pod out of service restarts it \
         after {} s. Give liveness a cheaper endpoint, or a higher failureThreshold.",
        probe.endpoint(),
        patience_s(liveness)
    );
    (is_known && handler(liveness) == handler(readiness)).then_some((probe, text))
}

fn spends_the_quota<'a>(container: &Container<'a>) -> Found<'a> {
    container.throttled().next()?;
    let probe = *(container.probes.iter()).find(|probe| probe.kind == Kind::Exec)?;
    let (mut exec_ns, mut usage_ns) = (0u64, 0u64);
    for instance in &container.instances {
        exec_ns = exec_ns.saturating_add(instance.exec_cpu_ns);
        usage_ns = usage_ns.saturating_add(instance.cpu_usage_ns?.max(instance.exec_cpu_ns));
    }
    let text = format!(
        "Exec probes used {} of the container's CPU. An httpGet, tcpSocket or grpc probe starts no process.",
        percent(exec_ns.min(usage_ns), usage_ns)
    );
    (exec_ns > usage_ns / 4).then_some((probe, text))
}

fn asks_the_wrong_port<'a>(container: &Container<'a>) -> Found<'a> {
    let probe = container
        .failures()
        .find(|probe| probe.cause == Some(Cause::NotListening) && probe.hops.is_empty())?;
    let port = probe.address?.port();
    let mut opened = container.instances.iter().flat_map(|one| &one.ports_opened);
    let other = opened.clone().next()?.port;
    let mut same = (container.probes.iter()).filter(|other| other.address == probe.address);
    let text = format!(
        "Check the probe's port: the container opened {other}, and was never seen to open {port}."
    );
    (opened.all(|opened| opened.port != port) && same.all(|one| one.cause == probe.cause))
        .then_some((probe, text))
}

//! HTTPS, gRPC and TCP probes, where bytes from the server are not a reply.

use std::sync::LazyLock;

use anyhow::{Result, ensure};
use libtest_mimic::Trial;
use throttletrace_tests::cgroup::Sandbox;
use throttletrace_tests::clock::{MS, wait_until};
use throttletrace_tests::ensure_eq;
use throttletrace_tests::product::{self, Running};
use throttletrace_tests::report::{Cause, Outcome, Report};
use throttletrace_tests::workload::burner::{Burner, Load};
use throttletrace_tests::workload::prober::Client;

use crate::subject::{BUSY, LIMIT, SLEEPING, Subject};
use crate::{in_parallel, shared};

pub fn tests() -> Vec<Trial> {
    let cases = CASES.iter().enumerate();
    cases
        .map(|(index, case)| crate::test(module_path!(), case.name, move || check_case(index)))
        .collect()
}

struct Case {
    name: &'static str,
    client: Client,
    path: &'static str,
    /// The prober's own result.
    outcome: Outcome,
    cause: Option<Cause>,
}

const fn case(
    name: &'static str,
    client: Client,
    path: &'static str,
    outcome: Outcome,
    cause: Option<Cause>,
) -> Case {
    Case {
        name,
        client,
        path,
        outcome,
        cause,
    }
}

#[rustfmt::skip]
const CASES: &[Case] = &[
    case("https_in_time_is_answered", Client::Https, "/", Outcome::Ok, None),
    case("https_status_cannot_be_read", Client::Https, "/status/503", Outcome::BadStatus, None),
    case("https_handshake_is_no_reply", Client::Https, SLEEPING, Outcome::Timeout, Some(Cause::Blocked)),
    case("https_throttled", Client::Https, BUSY, Outcome::Timeout, Some(Cause::Throttling)),
    case("grpc_serving", Client::Grpc, "/", Outcome::Ok, None),
    case("grpc_not_serving", Client::Grpc, "/status/503", Outcome::BadStatus, Some(Cause::AppError)),
    case("grpc_settings_are_no_reply", Client::Grpc, SLEEPING, Outcome::Timeout, Some(Cause::Blocked)),
    case("grpc_throttled", Client::Grpc, BUSY, Outcome::Timeout, Some(Cause::Throttling)),
    case("tcp_passes_however_throttled", Client::Tcp, "", Outcome::Ok, None),
];

const ROUNDS: usize = 2;

/// With the cgroup of each case.
static RUN: LazyLock<Result<(Report, Vec<String>)>> = once!(|| {
    let sandbox = Sandbox::new()?;
    let subjects = CASES.iter().map(|case| Subject::new(&sandbox, case.name));
    let mut subjects = subjects.collect::<Result<Vec<_>>>()?;
    let paths = Vec::from_iter(subjects.iter().map(|subject| subject.cgroup.path()));
    let tracer = Running::tracing(product::trace(&paths)?.arg("--json"))?;
    let results = in_parallel(CASES.iter().zip(&mut subjects), play);
    results.into_iter().collect::<Result<()>>()?;
    Ok((tracer.report()?, paths))
});

fn play((case, subject): (&Case, &mut Subject)) -> Result<()> {
    if case.path == BUSY || case.client == Client::Tcp {
        subject.cgroup.set_limit(LIMIT)?;
    }
    if case.client != Client::Tcp {
        return (0..ROUNDS).try_for_each(|_| match case.path {
            BUSY => subject.expect_throttled(case.client, BUSY),
            path => subject.expect(case.client, path, case.outcome),
        });
    }
    let Subject {
        cgroup,
        server,
        prober,
    } = subject;
    let _burner = Burner::start(cgroup, Load::Busy { threads: 2 })?;
    for round in 1..=ROUNDS as u64 {
        wait_until("it is throttled", || {
            Ok(cgroup.stat()?.throttled_periods >= 3 * round)
        })?;
        prober.expect(case.client, server.address, case.path, case.outcome)?;
    }
    Ok(())
}

fn check_case(index: usize) -> Result<()> {
    let (case, (report, paths)) = (&CASES[index], shared(&RUN)?);
    let (kind, outcome) = match (case.client, case.outcome) {
        (Client::Https, Outcome::Timeout) => ("https", Outcome::Timeout),
        (Client::Https, _) => ("https", Outcome::Answered),
        (Client::Grpc, outcome) => ("grpc", outcome),
        (_, outcome) => ("tcp", outcome),
    };
    let probes = report.probes_in(&paths[index]);
    ensure_eq!(probes.len(), ROUNDS, "{probes:#?}");
    for probe in probes {
        probe.ended(outcome, case.cause)?.is_measured()?;
        ensure_eq!((probe.kind.as_str(), probe.status), (kind, None));
        if outcome == Outcome::Timeout {
            ensure!(
                probe.time.total_ns > 1200 * MS,
                "the path ends before the reply: {probe:#?}"
            );
        }
    }
    Ok(())
}

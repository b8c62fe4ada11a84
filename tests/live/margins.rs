//! No all-clear for a container with no room, or for what the trace did not see.

use anyhow::{Result, ensure};
use libtest_mimic::Trial;
use tempfile::TempDir;
use throttletrace_tests::cgroup::{Limit, Sandbox};
use throttletrace_tests::clock::sleep_ms;
use throttletrace_tests::ensure_eq;
use throttletrace_tests::product::{self, Running};
use throttletrace_tests::report::Outcome;
use throttletrace_tests::workload::burner::{Burner, Load};
use throttletrace_tests::workload::prober::Client;

use crate::subject::Subject;

pub fn tests() -> Vec<Trial> {
    tests![
        a_container_at_its_limit_is_at_risk_and_no_lower_limit_is_approved,
        fail_on_does_not_pass_what_it_did_not_see,
    ]
}

fn a_container_at_its_limit_is_at_risk_and_no_lower_limit_is_approved() -> Result<()> {
    let (sandbox, dir) = (Sandbox::new()?, TempDir::new()?);
    let mut subject = Subject::new(&sandbox, "full")?;
    subject.cgroup.set_limit(Limit::ms(30, 100))?;
    let _load = Burner::start(&subject.cgroup, Load::Busy { threads: 1 })?;
    let capture = dir.path().join("capture");
    let mut command = product::trace([subject.cgroup.path()])?;
    let tracer = Running::tracing(command.arg("--json").arg("--capture").arg(&capture))?;
    for _ in 0..4 {
        subject.expect(Client::Kubelet, "/cpu/1", Outcome::Ok)?;
        sleep_ms(1000);
    }
    let report = tracer.report()?;
    let risk = &report.json["at_risk"][0];
    ensure_eq!(risk["limit_millicores"], 300, "{}", report.summary.answer);
    ensure!(
        matches!(risk["used_millicores"].as_u64(), Some(240..=360)),
        "{risk}"
    );
    let text = product::run(&mut product::replay(&capture)?)?;
    text.prints(&["at risk: it used", "of 300m", "slowest probe took"])?;
    ensure!(!text.stdout.contains("harmless"), "{text}");

    let questions = ["--json", "--what-if=cpu=150m", "--what-if=cpu=600m"];
    let asked = product::run(product::replay(&capture)?.args(questions))?.report()?;
    let outlook = |row: usize| {
        let row = &asked.json["what_if"][0]["predictions"][row];
        let counts = ["failures", "unknown"]
            .iter()
            .filter_map(|it| row[it].as_u64());
        (row["overloaded"].as_bool(), counts.sum::<u64>())
    };
    ensure_eq!(
        [outlook(1), outlook(2)],
        [(Some(true), 4), (Some(false), 0)]
    );
    Ok(())
}

fn fail_on_does_not_pass_what_it_did_not_see() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let mut subject = Subject::new(&sandbox, "gated")?;
    let gate = |subject: &Subject| {
        let mut command = product::trace([subject.cgroup.path()])?;
        Running::tracing(command.args(["--fail-on=throttling", "--fail-on=restart"]))
    };
    gate(&subject)?
        .signal(product::Signal::TERM)?
        .exits(1)?
        .says(&["no probe was seen"])?;

    let running = gate(&subject)?;
    subject.expect(Client::Kubelet, "/cpu/1", Outcome::Ok)?;
    running.signal(product::Signal::TERM)?.exits(0)?;

    let running = gate(&subject)?;
    subject.expect(Client::Kubelet, "/cpu/1", Outcome::Ok)?;
    let Subject { cgroup, server, .. } = subject;
    sandbox.child("elsewhere")?.add(server.pid())?;
    cgroup.remove()?;
    running.wait()?.exits(1)?.says(&["went away"]).map(drop)
}

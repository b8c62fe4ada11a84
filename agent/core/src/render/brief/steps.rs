//! What to do about one container: the fix for the commonest cause first, a longer timeout last.

use super::{MARGIN, indented, labelled};
use crate::{
    render::{
        advice::{self, ranked},
        changes::{self, next_step, no_advice_because},
        command,
        words::count,
    },
    report::{Advice, Basis, Container, Fix, Grounds, LimitGrounds, Report},
};

const MAX_FIXES: usize = 3;

pub fn steps(report: &Report, container: &Container) -> String {
    let all = ranked(report, container);
    let (stopgaps, mut fixes): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|it| it.fix == Fix::Timeout);
    let mends = |it: &&&Advice| advice::failures_behind(container, it) > 0;
    let shown = fixes.iter().filter(mends).count().clamp(1, MAX_FIXES);
    let others = fixes.split_off(shown.min(fixes.len()));

    let mut out = String::new();
    if fixes.is_empty() {
        out += &labelled("Do this", &indented(&without_a_fix(report, container)));
    }
    for (place, fix) in fixes.iter().enumerate() {
        let label = if place == 0 { "Do this" } else { "And" };
        out += &labelled(label, &step(report, container, fix));
    }
    if !others.is_empty() {
        let names = Vec::from_iter(others.iter().map(|it| in_a_word(it)));
        let text = format!("{} (see --details).", names.join("; "));
        out += &labelled("Also", &indented(&text));
    }
    if !stopgaps.is_empty() {
        out += &labelled("Stopgap", &indented(&stopgap(&stopgaps)));
    }
    let tables = report.what_if.iter();
    let asked = tables.filter(|it| it.cgroup == container.latest.path && it.is_asked);
    out.extend(asked.map(advice::table));
    out + if container.latest.setup.is_tried {
        ""
    } else {
        "\n"
    }
}

fn without_a_fix(report: &Report, container: &Container) -> String {
    let is_open = (report.experiments.iter()).any(|it| it.cgroup == container.latest.path);
    let causes = container.tally().causes;
    let commonest = causes.iter().max_by_key(|(_, count)| **count);
    match (commonest, no_advice_because(report)) {
        _ if is_open => "Settle the cause with the `try` command at the end of this report.".into(),
        (_, Some(why)) if report.experiment.is_some() => format!("No change is advised: {why}."),
        (Some((cause, _)), _) => {
            let (initial, rest) = next_step(*cause).split_at_checked(1).unwrap_or_default();
            let limit = match container.failures().any(|it| it.throttling_contributed) {
                true => "Throttling played a part, so a higher CPU limit may help too.",
                false => "No CPU limit is known to mend this.",
            };
            format!("{}{rest}. {limit}", initial.to_uppercase())
        }
        (None, _) if container.is_hurt() => {
            "No probe was seen to fail, so no CPU or probe setting is advised. See below how it ended."
                .into()
        }
        (None, why) => {
            let why = why.as_deref().unwrap_or("no probe failed");
            let is_throttled = container.sum(|it| it.stalled_ns) > 0;
            let cost = match is_throttled && report.request_ports.is_empty() {
                true => " To see what the stalls cost ordinary requests, add --requests PORT.",
                false => "",
            };
            format!("No change is advised: {why}.{cost}")
        }
    }
}

fn step(report: &Report, container: &Container, advice: &Advice) -> String {
    let paste = command::to_apply(report, container, advice);
    let lines = paste
        .as_ref()
        .map_or(String::new(), |it| command::lines(MARGIN + 2, &it.command));
    let caveat = paste.and_then(|it| it.caveat);
    let (action, after) = match &advice.grounds {
        Grounds::Limit(grounds) => (
            changes::raise(advice, grounds),
            [caveat.map(String::from), left_open(report, grounds)],
        ),
        _ => (changes::sentences(advice), [caveat.map(String::from), None]),
    };
    let after = Vec::from_iter(after.into_iter().flatten()).join(" ");
    match (lines.is_empty(), after.is_empty()) {
        (_, true) => indented(&action) + &lines,
        (true, _) => indented(&format!("{action} {after}")),
        _ => indented(&action) + &lines + &indented(&after),
    }
}

/// What a higher limit does not settle.
fn left_open(report: &Report, grounds: &LimitGrounds) -> Option<String> {
    let sentences = [
        (grounds.own_limit_too).then(|| "Raise the container's own limit as far.".into()),
        (grounds.guaranteed).then(|| "Raise requests.cpu with it, to stay Guaranteed.".into()),
        (grounds.others > 0).then(|| {
            let others = count(grounds.others, "failure");
            format!("That leaves {others} with another cause.")
        }),
        match grounds.basis {
            Basis::Tried => None,
            Basis::Threads(_) => Some("If that is not enough, add workers or replicas.".into()),
            _ => Some(format!(
                "Under load it may still be throttled, and ordinary requests may pay for that. {}",
                match report.request_ports.is_empty() {
                    true => "To time them, add --requests PORT.",
                    false => "To size it for them, run `try` with --requests and --goal.",
                }
            )),
        },
    ];
    let sentences = Vec::from_iter(sentences.into_iter().flatten());
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

fn in_a_word(advice: &Advice) -> String {
    match &advice.grounds {
        Grounds::Parallelism(grounds) => format!("Set {}", changes::setting(grounds).1),
        Grounds::Startup(grounds) if grounds.has_one => "Lengthen the startupProbe".into(),
        Grounds::Startup(_) => "Add a startupProbe".into(),
        Grounds::Timeout(_) => "Raise the timeout".into(),
        Grounds::Limit(_) => "Raise the CPU limit".into(),
        Grounds::Request { .. } => "Raise requests.cpu".into(),
        Grounds::CallsADependency { .. } | Grounds::SharesAnEndpoint { .. } => {
            "Give liveness an endpoint of its own".into()
        }
        Grounds::ExecsSpendTheQuota { .. } => "Replace the exec probe".into(),
        Grounds::WrongPort { .. } => "Check the probe's port".into(),
        Grounds::Queue(..) => "Add workers".into(),
        Grounds::Wait(_) => "Shorten a wait".into(),
    }
}

fn stopgap(timeouts: &[&Advice]) -> String {
    let each = timeouts.iter().take(MAX_FIXES).map(|it| {
        let probe = it.probe.as_deref().unwrap_or_default();
        format!("{} s for {probe}", it.seconds.unwrap_or(0))
    });
    let each = Vec::from_iter(each).join(" and ");
    format!("A timeout of {each} may end the failures, but not their cause.")
}

//! The table of `kubectl throttletrace top`.

use textwrap::core::display_width;

use super::{
    lines::{BAD, DOUBTFUL, paint, strong, wrap},
    top,
};
use crate::{
    analysis::pods::{
        fleet::{Fleet, Replicas, Workload},
        ranking::WINDOW_NS,
        standing::{Gap, Standing},
    },
    escape::printable,
    family::{kind_of, label},
    render::words::{count, duration},
    units::SECOND,
};

const HEADINGS: [&str; 9] = [
    "workload", "standing", "pods", "failed", "restarts", "margin", "used", "advised", "why",
];
const STANDING: usize = 1;
const LEGEND: &str = "? suspected, or a limit to start from   ~ a timeout of 1 s is assumed";

fn phrase(gap: Gap) -> &'static str {
    match gap {
        Gap::NoAnswer => "a node did not answer",
        Gap::NoRecorder => "a node has no recorder",
        Gap::NotSeen => "not seen running",
        Gap::RecorderIsNew => "a recorder has just started",
        Gap::RecordsLost => "a recorder lost records",
        Gap::HasNoProbes => "it has no probes",
        Gap::Starting => "still starting",
        Gap::ProbeNotSeen => "a probe was not seen",
        Gap::ResultNotKnown => "a probe's result is not known",
        Gap::Other => "its recorder is newer than this plugin",
    }
}

fn why(it: &Replicas) -> String {
    let harm = match it.standing {
        Standing::Hurt => (it.cause.zip(it.certainty).map(top::cause)).or(it
            .restart_reason
            .map(|reason| format!("restart: {}", reason.name()))),
        Standing::AtRisk if it.advised_millicores.is_some() => Some("its limit".into()),
        Standing::AtRisk => Some("a slow probe".into()),
        Standing::Unknown | Standing::Harmless => None,
    };
    let gone = (it.pods_gone > 0).then(|| format!("{} gone", count(it.pods_gone, "pod")));
    let gap = it.unknown_because.map(|gap| phrase(gap).into());
    Vec::from_iter([harm, gone, gap].into_iter().flatten()).join("; ")
}

fn cells(workload: &Workload, it: &Replicas) -> [String; 9] {
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".into());
    let assumed = if it.margin_assumes_timeout { "~" } else { "" };
    let unsure = if it.starting_point { "?" } else { "" };
    let used = or_dash(it.used_millicores.map(|used| format!("{used}m")));
    let is_one_of_several = workload.containers.len() > 1 && !it.container.is_empty();
    let container = match is_one_of_several {
        true => format!(" -c {}", it.container),
        false => String::new(),
    };
    let is_seen =
        it.unknown_because.is_none_or(|gap| gap > Gap::NotSeen) || it.restarts + it.probes > 0;
    [
        label(&workload.namespace, &workload.kind, &workload.name) + &container,
        it.standing.name().replace('_', " "),
        format!("{}/{}", it.pods_with_standing, it.pods),
        or_dash((it.probes > 0).then(|| format!("{}/{}", it.failed, it.probes))),
        or_dash(is_seen.then(|| it.restarts.to_string())),
        or_dash(it.margin_ns.map(|ns| format!("{assumed}{}", duration(ns)))),
        match it.limit_millicores {
            Some(limit) => format!("{used}/{limit}m"),
            None => used,
        },
        or_dash(
            it.advised_millicores
                .map(|limit| format!("{limit}m{unsure}")),
        ),
        why(it),
    ]
    .map(|cell| printable(&cell))
}

/// A name is never cut, as it is there to be pasted.
fn table(rows: &[(Option<Standing>, [String; 9])]) -> String {
    let width = |column: usize| rows.iter().map(|(_, it)| display_width(&it[column])).max();
    let widths: [_; 9] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let line = |(standing, cells): &(Option<Standing>, [String; 9])| {
        let padded = cells
            .iter()
            .zip(widths)
            .enumerate()
            .map(|(column, (cell, width))| {
                let text = match standing.filter(|_| column == STANDING) {
                    Some(Standing::Hurt) => paint(BAD, cell),
                    Some(Standing::AtRisk) => paint(DOUBTFUL, cell),
                    _ => cell.clone(),
                };
                text + &" ".repeat(width - display_width(cell) + 2)
            });
        format!("{}\n", String::from_iter(padded).trim_end())
    };
    rows.iter().map(line).collect()
}

fn title(fleet: &Fleet) -> String {
    use Standing::*;
    let counts = [Hurt, AtRisk, Unknown, Harmless].map(|standing| {
        let all = fleet.workloads.iter().filter(|it| it.standing == standing);
        format!("{} {}", all.count(), standing.name().replace('_', " "))
    });
    let mut title = format!(
        "{} in the last 5 minutes: {}.",
        count(fleet.workloads.len() as u64, "workload"),
        counts.join(", ")
    );
    if fleet.window_ns < WINDOW_NS {
        title += &format!(
            " The newest recorder has watched for only {} s.",
            fleet.window_ns / SECOND
        );
    }
    strong(&title)
}

/// `flags` are those that a printed command needs to reach the same cluster.
pub fn fleet(fleet: &Fleet, flags: &str) -> String {
    let Some(worst) = fleet.workloads.first() else {
        return "No running pod was found. -A looks in every namespace.\n".into();
    };
    let mut rows = vec![(None, HEADINGS.map(String::from))];
    for workload in &fleet.workloads {
        let all = workload.containers.iter().enumerate();
        let shown = all.filter(|(place, it)| *place == 0 || it.standing < Standing::Unknown);
        rows.extend(shown.map(|(_, it)| (Some(it.standing), cells(workload, it))));
    }
    let mut text = format!("{}\n{}\n{LEGEND}\n", title(fleet), table(&rows));
    if !fleet.nodes_without_recorder.is_empty() {
        let nodes = Vec::from_iter(fleet.nodes_without_recorder.iter().map(String::as_str));
        text += &wrap(
            "",
            &format!("There is no recorder on {}.", nodes.join(", ")),
        );
    }
    let is_plain = |name: &str| {
        name.chars()
            .all(|c| c.is_ascii_alphanumeric() || "-./".contains(c))
    };
    let target = match (kind_of(&worst.kind), worst.containers.first()) {
        (None, Some(it)) => format!("{}/{}", worst.namespace, it.worst_pod),
        _ => label(&worst.namespace, &worst.kind, &worst.name),
    };
    let (what, command) = match worst.standing {
        _ if !is_plain(&target) => return text,
        Standing::Hurt => ("To list the incidents of the first", "incidents "),
        Standing::AtRisk => ("To trace the first", ""),
        Standing::Unknown | Standing::Harmless => return text,
    };
    text + &format!("{what}: kubectl throttletrace {command}{target}{flags}\n")
}

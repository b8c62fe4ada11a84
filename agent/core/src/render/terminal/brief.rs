//! The report on one screen: the answer, the change to make, the evidence. `--details` has the rest.

use textwrap::core::display_width;

use super::{
    command, experiment,
    lines::{STRONG, WIDTH, clip, paint, paragraphs, strong, style_of, wrap},
    table, workload,
};
use crate::{
    render::{
        view::{
            View,
            failures::{Failures, Group},
            fixes::{Fixes, Step},
            section::Section,
            throttling,
            workload::Replicas,
        },
        words::{count, duration, time_of_day},
    },
    report::Report,
};

const SCREEN_LINES: usize = 25;
const MAX_EXPLAINED: usize = 4;
const MAX_LISTED: usize = 12;
const MAX_ROWS: usize = 6;
const MAX_PODS: usize = 8;
const PROBE_WIDTH: usize = 24;
/// Where the labels are.
const MARGIN: &str = "         ";

pub fn brief(report: &Report) -> String {
    let view = View::of(report);
    let fits = |text: &String| text.lines().count() <= SCREEN_LINES;
    let whole = lay_out(report, &view, true);
    // The account of a typical failure, and a workload's failed probes, give way where that makes it fit.
    let shorter = (!fits(&whole)).then(|| lay_out(report, &view, false));
    shorter.filter(fits).unwrap_or(whole)
}

fn lay_out(report: &Report, view: &View, with_accounts: bool) -> String {
    let needs_attention = |pods: &&Replicas| {
        (view.sections.iter()).any(|it| it.needs_attention && pods.facts.has(&it.container))
    };
    let workloads = Vec::from_iter(
        view.workloads
            .iter()
            .filter(needs_attention)
            .take(MAX_EXPLAINED),
    );
    let is_told = |it: &&Section| workloads.iter().any(|pods| pods.facts.has(&it.container));
    let alone = view.sections.iter().filter(|it| !is_told(it));
    let (hurt, others): (Vec<_>, Vec<_>) =
        alone.partition(|it| it.needs_attention && !it.is_a_replica);
    let (explained, also_hit) = hurt.split_at(hurt.len().min(MAX_EXPLAINED));

    let mut out = strong(&view.named_answer) + &paragraphs("", &view.remarks);
    out.extend(report.experiment.as_ref().map(experiment::phases));
    out.extend(workloads.iter().map(|it| replicas(view, it, with_accounts)));
    for section in explained {
        out += "\n";
        let verdict = format!("{}: {}", section.label, section.verdict);
        if !section.is_tried && verdict != view.named_answer {
            out += &strong(&verdict);
        }
        out += &fixes(&section.fixes);
        if !section.is_tried {
            out += &format!(
                "\n{}",
                labelled("Because", &evidence(section, with_accounts))
            );
        }
    }
    out += &(list("Also hit", also_hit) + &list("Others", &others) + "\n");

    let (minor, major): (Vec<_>, Vec<_>) = view.notes.iter().partition(|it| it.is_minor());
    out.extend(major.iter().map(|it| labelled("Note", &indented(&it.text))));
    let minor = match minor.len() as u64 {
        0 => String::new(),
        some => format!(" ({})", count(some, "minor note")),
    };
    let View { start, traced, .. } = view;
    let more = format!("Traced for {traced} from {start}. More: --details{minor}, --html FILE");
    out + &wrap("", &more) + &trials(view)
}

/// One fix and a row for each pod, and then the failures of the container that is worst off.
fn replicas(view: &View, pods: &Replicas, with_account: bool) -> String {
    let mut out = match view.lacks(pods) {
        true => format!("\n{}", strong(&format!("{}: {}", pods.label, pods.verdict))),
        false => String::new(),
    };
    out += &(paragraphs("", &pods.patterns) + "\n");
    for each in &pods.fixes {
        out.extend((pods.fixes.len() > 1).then(|| strong(&each.title)));
        out += &fixes(each);
    }
    let mut own = view
        .sections
        .iter()
        .filter(|it| pods.facts.has(&it.container));
    for section in own.clone().take(MAX_EXPLAINED) {
        let asked = String::from_iter(what_ifs(&section.fixes));
        out.extend((!asked.is_empty()).then(|| format!("\n{}{asked}", wrap("  ", &section.label))));
    }
    out += &format!(
        "\n{}",
        labelled("Because", &workload::rows(pods, MARGIN, MAX_PODS))
    );
    if let Some(worst) = own.next().filter(|_| pods.is_hurt()) {
        let lines = match with_account {
            true => evidence(worst, true),
            false => figures(worst),
        };
        out += &labelled("Worst", &(indented(&worst.label) + &lines));
    }
    out
}

fn what_ifs(fixes: &Fixes) -> impl Iterator<Item = String> {
    (fixes.what_ifs.iter().filter(|it| it.is_asked)).map(table::what_if)
}

/// A paragraph beside the margin.
fn indented(text: &str) -> String {
    wrap(MARGIN, text)
}

/// Writes `label` in the margin of the first line.
fn labelled(label: &str, lines: &str) -> String {
    let gap = MARGIN.get(label.len()..).unwrap_or_default();
    match lines.strip_prefix(MARGIN) {
        Some(rest) => format!("{}{gap}{rest}", paint(STRONG, label)),
        None => lines.into(),
    }
}

fn fixes(fixes: &Fixes) -> String {
    let mut out = String::new();
    for (place, step) in fixes.cures.iter().enumerate() {
        let label = match (place, step.is_alternative) {
            (0, _) => "Do this",
            (_, true) => "Or",
            (_, false) => "And",
        };
        out += &labelled(label, &cure(step));
    }
    if !fixes.extras.is_empty() {
        let names = Vec::from_iter(fixes.extras.iter().map(|it| it.gist.as_str())).join("; ");
        out += &labelled("Also", &indented(&format!("{names} (see --details).")));
    }
    out.extend(
        fixes
            .stopgap()
            .map(|it| labelled("Stopgap", &indented(&it))),
    );
    out + &String::from_iter(what_ifs(fixes))
}

fn cure(step: &Step) -> String {
    let (gist, left_open) = (Some(step.gist.as_str()), step.left_open.as_deref());
    let paragraph =
        |sentences: [Option<&str>; 2]| match &Vec::from_iter(sentences.into_iter().flatten())[..] {
            [] => String::new(),
            some => indented(&some.join(" ")),
        };
    match &step.paste {
        None => paragraph([gist, left_open]),
        Some(paste) => {
            indented(&step.gist) + &pasted(&paste.command) + &paragraph([paste.caveat, left_open])
        }
    }
}

fn pasted(line: &str) -> String {
    command::lines(MARGIN.len() + 2, line)
}

fn evidence(section: &Section, with_account: bool) -> String {
    let mut out = failures(&section.failures);
    let account = section.failures.beyond_the_rows().filter(|_| with_account);
    out.extend(account.map(|text| indented(&text)));
    for (time, text) in section.endings.iter().take(MAX_ROWS) {
        out += &wrap(&format!("{MARGIN}{}  ", second(time)), text);
    }
    out + &figures(section)
}

fn figures(section: &Section) -> String {
    let spreads = throttling::spreads(&section.container)
        .into_iter()
        .flatten();
    let figures = spreads.map(|(name, it)| {
        let (p50, p99) = (duration(it.at(0.5)), duration(it.at(0.99)));
        format!("{name}: {}, p50 {p50}, p99 {p99}.", it.count())
    });
    let (share, figures) = (&section.throttling, Vec::from_iter(figures).join(" "));
    let spending = section.spending.as_deref().unwrap_or_default();
    let out = match indented(format!("{share} {figures} {spending}").trim_end()) {
        lines if lines.lines().count() == 1 || !spending.is_empty() => lines,
        _ => indented(share) + &indented(&figures),
    };
    out + &paragraphs(MARGIN, &section.requests)
}

fn second(time: &str) -> &str {
    time_of_day(time).get(..8).unwrap_or("?")
}

fn failures(failures: &Failures) -> String {
    let shown = &failures.groups[..failures.groups.len().min(MAX_ROWS)];
    let mut out = rows(shown);
    let more = (failures.total).saturating_sub(shown.iter().map(|it| it.count).sum());
    if more > 0 && !failures.are_near_misses {
        out += &indented(&format!("{more} more failures are in --json."));
    }
    out
}

fn rows(groups: &[Group]) -> String {
    let row = |it: &Group| {
        let cells = [
            second(&it.first.start).into(),
            format!("{} x {}", it.count, clip(&it.title, PROBE_WIDTH)),
            it.took.clone(),
            it.without_limit.clone().unwrap_or("-".into()),
        ];
        (
            cells,
            paint(style_of(it.cause.sureness), &it.cause.to_string()),
        )
    };
    let heading = ["from", "probe", "took", "with no limit"].map(String::from);
    let heading = groups.first().map(|_| (heading, "cause".into()));
    let rows = Vec::from_iter(heading.into_iter().chain(groups.iter().map(row)));
    let width = |column: usize| rows.iter().map(|it| display_width(&it.0[column])).max();
    let columns = 3 + usize::from(groups.iter().any(|it| it.without_limit.is_some()));
    let mut out = String::new();
    for (cells, cause) in &rows {
        let mut lead = MARGIN.to_owned();
        for (column, cell) in cells.iter().enumerate().take(columns) {
            lead += cell;
            lead += &" ".repeat(width(column).unwrap_or(0) + 2 - display_width(cell));
        }
        if let over @ 1.. = (display_width(&lead) + display_width(cause)).saturating_sub(WIDTH) {
            let indent = " ".repeat(display_width(&lead).saturating_sub(over));
            lead = format!("{}\n{indent}", lead.trim_end());
        }
        out += &format!("{lead}{cause}\n");
    }
    out
}

/// A line for each.
fn list(label: &str, sections: &[&Section]) -> String {
    let line = |it: &&Section| {
        let more = it
            .fixes
            .steps()
            .next()
            .map_or("", |_| " --details says what to do.");
        indented(&format!("{}: {}.{more}", it.label, it.summary))
            + &paragraphs(MARGIN, &it.requests)
    };
    let mut out = String::from_iter(sections.iter().take(MAX_LISTED).map(line));
    if let more @ 1.. = sections.len().saturating_sub(MAX_LISTED) {
        out += &indented(&format!("{more} more are in --json."));
    }
    match sections {
        [] => out,
        _ => format!("\n{}", labelled(label, &out)),
    }
}

/// What a report that cannot tell ends with.
fn trials(view: &View) -> String {
    let all = view.fixes(usize::MAX);
    let trials = all.clone().filter_map(|it| it.trial.as_ref());
    let trials = Vec::from_iter(trials.take(MAX_EXPLAINED).map(|(_, ways)| ways));
    let mut cures = all.flat_map(|it| &it.cures);
    let has_a_command = cures.any(|it| it.paste.is_some());
    let (lead, commands) = match trials[..] {
        [] => return String::new(),
        [ways] if ways.len() > 1 && !has_a_command => ("Either command", Vec::from_iter(ways)),
        // With several containers, or another command above, one way for each is enough.
        _ => ("This", trials.iter().filter_map(|it| it.first()).collect()),
    };
    let text = format!("{lead} raises the limit for a few minutes, compares, and puts it back:");
    labelled("Settle", &indented(&text)) + &String::from_iter(commands.iter().map(|it| pasted(it)))
}

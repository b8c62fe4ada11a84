//! Everything that limits the answer. The report never guesses silently.

use serde::Serialize;

use super::{spec_notes, untraced};
use crate::{
    event::GoUnreadable,
    render::words::{count, duration, time_of_day},
    report::{Doubt, Report, Source},
    units::SECOND,
};

/// kubelet's default time between probes.
const USUAL_PERIOD_NS: u64 = 10 * SECOND;

/// Something that limits or qualifies the answer.
#[derive(Clone, Debug, Serialize)]
pub struct Note {
    pub code: &'static str,
    pub text: String,
    #[serde(skip)]
    pub about_capture: bool,
}

impl Note {
    /// About the capture, or a file of `--pod-spec`.
    pub fn is_about_a_file(&self) -> bool {
        self.about_capture || self.code.starts_with("spec_")
    }

    /// It cannot change how the answer is read.
    pub fn is_minor(&self) -> bool {
        [
            "unplaced_windows",
            "from_inside",
            "undecided",
            "probes_omitted",
            "overlap",
        ]
        .contains(&self.code)
    }
}

pub fn notes(report: &Report) -> Vec<Note> {
    let on_specs = spec_notes::all(report)
        .into_iter()
        .map(|(code, text)| Note {
            code,
            text,
            about_capture: false,
        });
    let on_captures = report.captures.iter().flat_map(|capture| {
        let which = match (&report.captures[..], &capture.node) {
            ([_], _) => String::new(),
            (_, Some(node)) => format!("Node {node}, from {}: ", time_of_day(&capture.start)),
            (_, None) => format!("From {}: ", capture.start),
        };
        on_capture(capture, &which)
    });
    let on_pods = report.untraced.iter().map(|it| Note {
        code: "untraced",
        text: untraced::note(it),
        about_capture: true,
    });
    let all = on_pods.chain(on_captures).chain(on_specs);
    all.chain(on_tracing(report)).collect()
}

/// `which` tells it from the report's others.
fn on_capture(capture: &Source, which: &str) -> Vec<Note> {
    let flaws = &capture.flaws;
    let mut notes = Vec::new();
    let mut note = |applies: bool, code, text: String| {
        notes.extend(applies.then_some(Note {
            code,
            text: format!("{which}{text}"),
            about_capture: true,
        }))
    };
    let traced = duration(capture.duration_ns);

    note(
        capture.cut,
        "cut",
        format!("The capture is cut off after {traced}. This report covers its whole records."),
    );
    let (damaged, too_long) = (flaws.damaged, flaws.too_long);
    note(
        damaged.count > 0,
        "damaged_records",
        format!(
            "Skipped {} in the capture, the first at line {}.",
            count(damaged.count, "damaged record"),
            damaged.first_line
        ),
    );
    note(
        too_long.count > 0,
        "long_lines",
        format!(
            "Skipped {} too long to be a record (over 1 MiB), the first at line {}.",
            count(too_long.count, "line"),
            too_long.first_line
        ),
    );
    for (flaw, code, what, so) in [
        (
            flaws.repeated,
            "repeated_records",
            "Skipped what the capture repeats",
            "Each record counts once.",
        ),
        (
            flaws.out_of_turn,
            "missing_records",
            "Records are missing from the capture or out of order",
            "Counts, totals and the reasons for restarts may be wrong, so copy it again, whole.",
        ),
        (
            flaws.silences,
            "silences",
            "The capture skips more than 2 s",
            "Lines are missing there, or the tracer was held up. Counts and totals may be too low.",
        ),
        (
            flaws.before_header,
            "records_before_header",
            "Skipped the records before the capture's header",
            "If the file was joined from parts, put the oldest first.",
        ),
    ] {
        let (lines, first) = (count(flaw.count, "line"), flaw.first_line);
        note(
            flaw.count > 0,
            code,
            format!("{what}, at {lines}, the first being line {first}. {so}"),
        );
    }
    if let Some(line) = flaws.second_header {
        note(
            true,
            "second_capture",
            format!("Another capture starts at line {line}. Split the file there to read it."),
        );
    }
    if let Some(why) = &flaws.unreadable {
        note(
            true,
            "unreadable",
            format!("Reading the capture stopped early: {why}."),
        );
    }
    notes
}

fn on_tracing(report: &Report) -> Vec<Note> {
    let gaps = &report.gaps;
    let mut notes = Vec::new();
    let mut note = |applies: bool, code, text: String| {
        notes.extend(applies.then_some(Note {
            code,
            text,
            about_capture: false,
        }))
    };
    let (tally, traced) = (&report.summary, duration(report.duration_ns));

    note(
        report.lost_events > 0,
        "lost_events",
        format!(
            "Lost {}. Probes may be missing from the counts, and the verdicts that this may affect are only suspected.",
            count(report.lost_events, "event")
        ),
    );
    let unsampled = (report.probes.iter()).filter(|it| it.doubts.contains(&Doubt::NotSampled));
    let unsampled = unsampled.count() as u64;
    note(
        unsampled > 0,
        "sampled",
        format!(
            "The costly hooks were not attached for some probes, which left {} only suspected. To spare the node, only a sample is followed in full once a container keeps failing in one way.",
            count(unsampled, "verdict")
        ),
    );
    for cgroup in report
        .cgroups
        .iter()
        .filter(|cgroup| cgroup.agrees_with_kernel == Some(false))
    {
        let (ours, theirs) = (cgroup.throttled_ns, cgroup.kernel_throttled_ns.unwrap_or(0));
        let text = format!(
            "The traced total of {} ({}) disagrees with the kernel's counter ({}) by {}. Trust the counter.",
            cgroup.label(),
            duration(ours),
            duration(theirs),
            duration(ours.abs_diff(theirs)),
        );
        note(true, "counter_disagrees", text);
    }
    for container in &gaps.unenforced {
        let text = format!(
            "An exec probe of {container} timed out more often in a row than its threshold, and kubelet went on probing. \
             Unless the spec is not the pod's, this kubelet ignores exec timeouts, as GKE's does before 1.35. \
             They will restart the container once it enforces them."
        );
        note(true, "exec_timeouts_ignored", text);
    }
    for (container, why) in &gaps.go_unreadable {
        let why = match why {
            GoUnreadable::Hidden => {
                "its program cannot be opened. That needs the node's PID namespace and CAP_SYS_PTRACE"
            }
            GoUnreadable::Format => "its program is not a whole 64-bit ELF file",
            GoUnreadable::Runtime => "its program may be packed, obfuscated or older than Go 1.19",
        };
        let text = format!(
            "The server in {container} looks like Go, but its goroutines were not followed: {why}."
        );
        note(true, "goroutines_unread", text);
    }
    note(
        gaps.overlap_ns > 0,
        "overlap",
        format!(
            "Two captures of one container overlap by {}. Its probes and restarts count once, but its stalls and CPU use in that time count twice.",
            duration(gaps.overlap_ns)
        ),
    );
    note(
        gaps.unplaced_windows > 0,
        "unplaced_windows",
        format!(
            "The start of {} is an estimate; the length is exact.",
            count(gaps.unplaced_windows, "window")
        ),
    );
    note(
        gaps.strays > 0,
        "unknown_cgroups",
        format!(
            "Left out {} of cgroups that were too short-lived or too many to list.",
            count(gaps.strays, "record")
        ),
    );

    let why_none = if report.duration_ns < USUAL_PERIOD_NS {
        format!("Tracing lasted {traced}, and kubelet probes every 10 s by default. Or the")
    } else {
        "The".into()
    };
    note(
        tally.probes == 0,
        "no_probes",
        format!(
            "{why_none} pod may have no probes or be in its initialDelaySeconds. An exec probe is recognised at its \
             third run. Requests from curl or a load balancer count only with --probe-path."
        ),
    );
    note(
        !gaps.stopping.is_empty(),
        "stopping",
        format!(
            "Sent SIGTERM, and still running when tracing ended: {}.",
            gaps.stopping.join(", ")
        ),
    );
    if let Some(why) = &gaps.api_unavailable {
        note(
            true,
            "api_unavailable",
            format!("The API server could not be asked, so an eviction shows as a stop: {why}"),
        );
    }
    note(
        gaps.read_late > 0,
        "prober_read_late",
        format!(
            "The prober may have counted a timeout for {}: it read the last bytes late, or just at its deadline. Is the node overloaded?",
            count(gaps.read_late, "probe"),
        ),
    );
    note(
        gaps.ignored.unread > 0,
        "unread_requests",
        format!(
            "Not counted: {} given up before the server read them, so their path is unknown.",
            count(gaps.ignored.unread, "request"),
        ),
    );
    note(
        tally.undecided > 0,
        "undecided",
        format!(
            "{} had no known result when watching ended.",
            count(tally.undecided, "probe")
        ),
    );
    note(
        gaps.ignored.from_inside > 0,
        "from_inside",
        format!(
            "Ignored {} made from inside the target.",
            count(gaps.ignored.from_inside, "probe-like connection")
        ),
    );
    note(
        gaps.other_programs > 0,
        "other_programs",
        format!(
            "Not counted: {} from another program than kubelet, or to a port on which the pod has no probe.",
            count(gaps.other_programs, "probe-like connection")
        ),
    );
    note(
        gaps.ignored.unowned > 0,
        "unowned_probes",
        format!(
            "Not counted: {} to a shared address, on ports that the target was never seen to open.",
            count(gaps.ignored.unowned, "failed probe"),
        ),
    );
    note(
        report.probes_omitted > 0,
        "probes_omitted",
        format!(
            "The list of probes leaves out {}; the counts include them.",
            report.probes_omitted
        ),
    );
    notes
}
